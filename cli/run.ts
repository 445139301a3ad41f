import { messageOf } from "../src/base/errors.ts";
import { ReaderGone, report } from "./output/streams.ts";
import { dispatch } from "./parse/dispatch.ts";
import { UsageError } from "./parse/usage-error.ts";
import { root } from "./root.ts";

/**
 * Runs one command line. A command reports failure by throwing, or by setting `process.exitCode`.
 * After a command returns, the process lives on for as long as the work that it left running.
 */
export async function run(argv: string[]): Promise<void> {
  // Each write reports its own failure to its caller.
  process.stdout.on("error", () => {});
  process.stderr.on("error", () => {});
  try {
    await dispatch(root, argv);
  } catch (error) {
    if (error instanceof ReaderGone) process.exit();
    await report(messageOf(error));
    process.exit(error instanceof UsageError ? 2 : 1);
  }
}
