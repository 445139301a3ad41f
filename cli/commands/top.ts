import { defineCommand } from "citty";
import { messageOf } from "../../src/base/errors.ts";
import { Api } from "../client/api.ts";
import { type Survey, type SurveyedSandbox, surveyor } from "../client/survey.ts";
import { type Columns, formatOf, tableLines } from "../output/list.ts";
import { NODE_COLUMNS } from "../output/nodes.ts";
import { Screen } from "../output/screen.ts";
import { print } from "../output/streams.ts";
import { oneLine } from "../output/text.ts";
import { formatBytes, formatMiB } from "../output/units.ts";
import { outputFlag } from "../parse/common.ts";

/** How long CPU use is measured for the first frame. */
const FIRST_MS = 500;
const PATIENCE_MS = 10_000;

const COLUMNS: Columns<SurveyedSandbox> = {
  SANDBOX: (sandbox) => sandbox.sandboxID,
  TEMPLATE: (sandbox) => sandbox.template,
  CPU: ({ cpuPercent }) => (cpuPercent === undefined ? undefined : `${cpuPercent}%`),
  CPUS: (sandbox) => sandbox.cpuCount,
  "REAL MEMORY": (sandbox) => formatBytes(sandbox.privateBytes),
  CONFIGURED: (sandbox) => formatMiB(sandbox.memoryMB),
};

function frameOf({ nodes, sandboxes, problems }: Survey): string[] {
  const columns: typeof COLUMNS = nodes.length > 1 ? { ...COLUMNS, NODE: (sandbox) => sandbox.nodeID } : COLUMNS;
  return [...tableLines(nodes, NODE_COLUMNS), ...problems.map(oneLine), "", ...tableLines(sandboxes, columns)];
}

export default defineCommand({
  meta: { name: "top", description: "Watch the nodes, and the CPU and real memory of each running sandbox" },
  args: {
    interval: { type: "string", valueHint: "SECONDS", range: [1, 3600], default: "2", description: "Between frames" },
    output: { ...outputFlag, description: "Print one frame. In a pipe, JSON unless set" },
  },
  async run({ args }): Promise<void> {
    const survey = surveyor(new Api(undefined, PATIENCE_MS));
    await survey();
    await Bun.sleep(FIRST_MS);
    if (formatOf(args.output) === "json") return print(JSON.stringify(await survey(), null, 2));
    if (args.output || process.env.TERM === "dumb") return print(frameOf(await survey()).join("\n"));
    const screen = new Screen();
    for (; ; await Bun.sleep(1000 * Number(args.interval))) {
      // The server may be restarting.
      screen.show(await survey().then(frameOf, (error: unknown) => [oneLine(messageOf(error))]));
    }
  },
});
