import { defineCommand } from "citty";
import type { UsageTotals } from "../../src/http/api/schemas/projects.ts";
import { bulkApi } from "../client/bulk.ts";
import { type Columns, printReport } from "../output/list.ts";
import { formatBytes } from "../output/units.ts";
import { metadataFilter, outputFlag, pairsFlag, pairsOf } from "../parse/common.ts";
import { secondsOf } from "../parse/duration.ts";
import { UsageError } from "../parse/usage-error.ts";

const COLUMNS: Columns<UsageTotals> = {
  SANDBOXES: (totals) => totals.sandboxes,
  "SANDBOX-HOURS": (totals) => totals.sandboxHours.toFixed(3),
  "CPU-SECONDS": (totals) => totals.cpuSeconds.toFixed(1),
  "GIB-SECONDS": (totals) => totals.memoryGiBSeconds.toFixed(1),
  STORED: (totals) => formatBytes(totals.storedBytes),
};

function timeOf(flag: string, text: string | undefined): string | undefined {
  if (text === undefined) return undefined;
  const ago = secondsOf(text.trim());
  const time = new Date(ago === undefined ? text : Date.now() - ago * 1000);
  if (Number.isNaN(time.getTime()))
    throw new UsageError(`--${flag} must be a time such as 2026-03-01, or how long ago, such as 7d`);
  return time.toISOString();
}

export default defineCommand({
  meta: { name: "usage", description: "Show what sandboxes have used, deleted ones too" },
  args: {
    by: { type: "string", valueHint: "WHAT", default: "project", description: "project, key, hour or metadata.KEY" },
    project: { type: "string", valueHint: "NAME", description: "Only this project's" },
    key: { type: "string", valueHint: "NAME", description: "Only what this key made" },
    metadata: { ...pairsFlag, description: "Only sandboxes with this label" },
    since: { type: "string", valueHint: "TIME", description: "From this time, or this long ago" },
    until: { type: "string", valueHint: "TIME", description: "Up to this time, or this long ago" },
    output: outputFlag,
  },
  async run({ args, rawArgs }): Promise<void> {
    const { by, project, key } = args;
    if (!/^(project|key|metadata\..+)$/.test(by)) throw new UsageError("--by must be project, key or metadata.KEY");
    const span = { since: timeOf("since", args.since), until: timeOf("until", args.until) };
    const query = { by, project, key, metadata: metadataFilter(pairsOf(rawArgs, "metadata")), ...span };
    const columns = { [by.replace("metadata.", "").toUpperCase()]: ({ group }: UsageTotals) => group, ...COLUMNS };
    await printReport(await bulkApi().whole("/usage", { query }), columns, args.output);
  },
});
