import { Code } from "@connectrpc/connect";
import { hasCode } from "../client/envd.ts";
import type { RemoteProcess, Sink } from "../client/remote-process.ts";

/**
 * Feeds our stdin to the process while `sink` takes its output, and returns its exit code.
 * Input that was lost on the way is a failure: the process must not take half of it for all.
 */
export async function converse(remote: RemoteProcess, sink: Sink): Promise<number> {
  const output = remote.finish(sink);
  try {
    return await Promise.race([output, forwardInput(remote).then(() => output)]);
  } finally {
    process.stdin.pause();
  }
}

/** One call at a time keeps the order, and reads no faster than the process does. */
async function forwardInput(remote: RemoteProcess): Promise<void> {
  try {
    // A terminal must outlive this loop, so that its mode can be restored.
    for await (const chunk of process.stdin.iterator({ destroyOnReturn: false })) await remote.send(chunk);
    if (!process.stdin.isTTY) await remote.closeInput();
  } catch (error) {
    const stoppedReading = hasCode(error, Code.NotFound, Code.InvalidArgument);
    if (!stoppedReading) throw error;
  }
}
