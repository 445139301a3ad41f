import { defineCommand } from "citty";
import { Api } from "../client/api.ts";
import { type LogLine, readLogs } from "../client/logs.ts";
import { formatOf } from "../output/list.ts";
import { print } from "../output/streams.ts";
import { oneLine } from "../output/text.ts";
import { outputFlag, sandboxId } from "../parse/common.ts";

export default defineCommand({
  meta: { name: "logs", description: "Show a sandbox's log" },
  args: {
    id: sandboxId,
    follow: { type: "boolean", alias: "f", description: "Keep printing until the sandbox is deleted" },
    output: outputFlag,
  },
  async run({ args }): Promise<void> {
    const render = formatOf(args.output) === "json" ? JSON.stringify : asText;
    for await (const line of readLogs(new Api(), args.id, args.follow ?? false)) await print(render(line));
  },
});

function asText({ timestamp, level, message, ...fields }: LogLine): string {
  const details = Object.entries(fields).map(([key, value]) => `${key}=${JSON.stringify(value)}`);
  return oneLine([timestamp, String(level ?? "info").padEnd(5), message ?? "", ...details].join(" "));
}
