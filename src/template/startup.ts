import { AenvError } from "../base/errors.ts";
import type { Guest } from "../guest/command.ts";
import { follow, type ShellResult, startShell } from "./shell.ts";

const READY_MS = 600_000;
const RETRY_MS = 500;
/** With no ready command, a start command that is still running after this long is taken to be up. */
const SETTLE_MS = 20_000;

export interface Startup {
  startCmd?: string;
  readyCmd?: string;
}

function failed(what: string, { failure, tail }: ShellResult): AenvError {
  return new AenvError("invalid", `The ${what} ${failure}${tail && `:\n${tail}`}`);
}

/** Runs a template's start command, which stays running for the snapshot, and waits until its ready command passes. */
export async function startUp(
  guest: Guest,
  { startCmd, readyCmd }: Startup,
  log: (line: string) => void,
): Promise<void> {
  let outcome: ShellResult | undefined;
  using cleanup = new DisposableStack();
  if (startCmd) {
    log(`Running the start command: ${startCmd}`);
    // Disposing only stops listening.
    const following = follow(cleanup.use(await startShell(guest, startCmd)), log);
    const ended = following.then((result) => (outcome = result)).catch(() => undefined);
    if (!readyCmd) await Promise.race([ended, Bun.sleep(SETTLE_MS)]);
  }
  if (readyCmd) log(`Waiting for the ready command: ${readyCmd}`);
  for (const deadline = Date.now() + READY_MS; ; await Bun.sleep(RETRY_MS)) {
    const timeoutMs = Math.max(deadline - Date.now(), 1000);
    const check = readyCmd ? await follow(await startShell(guest, readyCmd, { timeoutMs })) : undefined;
    if (outcome?.failure) throw failed("start command", outcome);
    if (!check?.failure) return;
    if (Date.now() > deadline)
      throw failed(`ready command did not pass in ${READY_MS / 60_000} minutes: it last`, check);
  }
}
