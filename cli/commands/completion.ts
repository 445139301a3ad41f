import { defineCommand } from "citty";
import { SCRIPTS } from "../completion/scripts.ts";
import { print } from "../output/streams.ts";

export default defineCommand({
  meta: { name: "completion", description: "Print a script that adds tab completion to a shell" },
  args: {
    shell: { type: "positional", required: true, options: Object.keys(SCRIPTS), description: "bash, zsh or fish" },
  },
  async run({ args }): Promise<void> {
    await print(SCRIPTS[args.shell as keyof typeof SCRIPTS]);
  },
});
