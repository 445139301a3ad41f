import { defineCommand } from "citty";
import type { SandboxDetail } from "../../src/api/schemas/sandboxes.ts";
import { kindOf } from "../../src/base/errors.ts";
import { Api } from "../client/api.ts";
import { route } from "../client/http.ts";
import { runningId } from "../parse/common.ts";

export default defineCommand({
  meta: { name: "pause", description: "Save a sandbox's memory and disk, and stop it" },
  args: { id: runningId },
  async run({ args }): Promise<void> {
    const api = new Api();
    try {
      await api.act(route`/sandboxes/${args.id}/pause`);
    } catch (error) {
      if (kindOf(error) !== "conflict") throw error;
      if ((await api.get<SandboxDetail>(route`/sandboxes/${args.id}`)).state !== "paused") throw error;
    }
  },
});
