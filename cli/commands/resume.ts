import { defineCommand } from "citty";
import type { ConnectRequest } from "../../src/api/schemas/sandboxes.ts";
import { Api } from "../client/api.ts";
import { route } from "../client/http.ts";
import { sandboxId, timeoutFlag } from "../parse/common.ts";

export default defineCommand({
  meta: { name: "resume", description: "Continue a paused sandbox where it stopped" },
  args: { id: { ...sandboxId, complete: "paused" }, timeout: timeoutFlag },
  async run({ args }): Promise<void> {
    const request: ConnectRequest = { timeout: Number(args.timeout) };
    await new Api().act(route`/sandboxes/${args.id}/connect`, request);
  },
});
