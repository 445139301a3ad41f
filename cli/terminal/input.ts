import { Writable } from "node:stream";
import { finished } from "node:stream/promises";
import { Code } from "@connectrpc/connect";
import { hasCode } from "../client/envd.ts";
import type { RemoteProcess, Sink } from "../client/remote-process.ts";

const BATCH_BYTES: number = 1 << 20;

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
  // A call costs a round trip to the guest, so whatever arrives during one goes together in the next.
  const sender = new Writable({
    highWaterMark: BATCH_BYTES,
    writev: (writes, done): void => {
      remote.send(Buffer.concat(writes.map(({ chunk }) => chunk))).then(() => done(), done);
    },
  });
  try {
    // `pipeline` would destroy stdin, after which a terminal's mode cannot be restored.
    await finished(process.stdin.once("error", (error) => sender.destroy(error)).pipe(sender));
    if (!process.stdin.isTTY) await remote.closeInput();
  } catch (error) {
    const stoppedReading = hasCode(error, Code.NotFound, Code.InvalidArgument);
    if (!stoppedReading) throw error;
  }
}
