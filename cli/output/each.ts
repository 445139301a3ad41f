import { kindOf, messageOf } from "../../src/base/errors.ts";
import { report } from "./streams.ts";

/** Acts on every name. A failure gets a line and sets the exit code; only one that all would share stops the rest. */
export async function forEachName(names: string[], act: (name: string) => Promise<void>): Promise<void> {
  for (const name of new Set(names)) {
    try {
      await act(name);
    } catch (error) {
      if (["unauthorized", "unreachable"].includes(kindOf(error))) throw error;
      await report(messageOf(error));
      process.exitCode = 1;
    }
  }
}
