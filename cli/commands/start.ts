import { defineCommand } from "citty";
import type { NewSandbox, Sandbox } from "../../src/api/schemas/sandboxes.ts";
import { Api } from "../client/api.ts";
import { note, print } from "../output/streams.ts";
import { pairsFlag, pairsOf, timeoutFlag } from "../parse/common.ts";

export default defineCommand({
  meta: { name: "start", description: "Start a sandbox and open a shell in it" },
  args: {
    target: { type: "positional", default: "base", description: "A template or a snapshot", complete: "target" },
    detach: { type: "boolean", alias: "d", description: "Print only the ID, and open no shell" },
    timeout: timeoutFlag,
    "on-timeout": { type: "enum", options: ["pause", "delete"], default: "pause", description: "What expiry does" },
    "auto-resume": { type: "boolean", description: "Resume it when traffic reaches it while it is paused" },
    env: { ...pairsFlag, alias: "e", description: "A variable for every command" },
    metadata: { ...pairsFlag, description: "A label to find it by" },
    secure: { type: "boolean", description: "Require its access token, as is the default" },
  },
  async run({ args, rawArgs }): Promise<void> {
    const timeout = Number(args.timeout);
    const request: NewSandbox = {
      templateID: args.target,
      timeout,
      autoPause: args["on-timeout"] === "pause",
      ...(args["auto-resume"] && { autoResume: { enabled: true } }),
      secure: true,
      envVars: pairsOf(rawArgs, "env"),
      metadata: pairsOf(rawArgs, "metadata"),
    };
    const api = new Api();
    const sandbox = await api.post<Sandbox>("/sandboxes", request);
    if (args.detach) return print(sandbox.sandboxID);

    await note(`Started ${sandbox.sandboxID}; come back to it with \`aenv connect ${sandbox.sandboxID}\``);
    const { runShell } = await import("../terminal/shell.ts");
    process.exit(await runShell(api, sandbox, timeout));
  },
});
