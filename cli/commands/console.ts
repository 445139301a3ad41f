import { defineCommand } from "citty";
import { Api } from "../client/api.ts";
import { note, print } from "../output/streams.ts";

export default defineCommand({
  meta: { name: "console", description: "Print a link that signs a browser in to the web console" },
  async run(): Promise<void> {
    const api = new Api();
    const { node, code } = await api.post("/sessions/codes");
    // A browser sends no server what follows the #.
    await print(`${api.url}/console#node=${node}&code=${code}`);
    await note("The link works once, within 5 minutes");
  },
});
