import { codeOf, explain } from "../../src/base/errors.ts";
import { oneLine } from "./text.ts";

/** Whoever read our output has stopped, as `head` does. That is no failure to report. */
export class ReaderGone extends Error {}

/** Resolves once the system has taken all of `data`, so a slow reader slows the writer and exiting loses nothing. */
export function write(stream: NodeJS.WritableStream, data: string | Uint8Array): Promise<void> {
  return new Promise((resolve, reject) => {
    stream.write(data, (error) => {
      if (!error) resolve();
      else reject(codeOf(error) === "EPIPE" ? new ReaderGone() : explain("cannot write the output", error));
    });
  });
}

/** A result, on stdout. */
export function print(line: string): Promise<void> {
  return write(process.stdout, `${line}\n`);
}

/** A remark for people, on stderr, which keeps it out of pipes. Losing it fails nothing. */
export function note(line: string): Promise<void> {
  return write(process.stderr, `${oneLine(line)}\n`).catch(() => {});
}

/** A failure, on stderr. */
export function report(message: string): Promise<void> {
  return note(`aenv: ${message}`);
}
