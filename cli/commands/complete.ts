import { defineCommand } from "citty";
import { candidatesFor } from "../completion/candidates.ts";
import { liveValues } from "../completion/live.ts";
import { print } from "../output/streams.ts";

export default defineCommand({
  meta: {
    name: "__complete",
    description: "Print what the last word could become, for the completion scripts",
    hidden: true,
  },
  args: { words: { type: "positional", rest: "command", description: "The command line up to the cursor" } },
  async run({ args, data }): Promise<void> {
    const candidates = await candidatesFor(data, args._.slice(1), liveValues);
    if (candidates.length > 0) await print(candidates.join("\n"));
  },
});
