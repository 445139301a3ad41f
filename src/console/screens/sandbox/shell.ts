/** Joins a terminal to a shell in a sandbox. */
import type { Terminal } from "@xterm/xterm";
import { Signal } from "../../../http/envd/gen/process_pb.ts";
import { api } from "../../data/api.ts";
import { Guest } from "../../data/guest.ts";
import type { Detail } from "../../data/sandbox.ts";

const LIFE_SECONDS = 300;

/** Resolves to the shell's exit code. When `signal` aborts, the shell is ended. */
export async function runShell(detail: Detail, terminal: Terminal, signal: AbortSignal): Promise<number> {
  const { process } = new Guest(detail);
  const size = (): { size: { cols: number; rows: number } } => ({ size: { cols: terminal.cols, rows: terminal.rows } });
  const started = Promise.withResolvers<{ selector: { case: "pid"; value: number } }>();
  // Calls overtake each other unless each is awaited. What is typed meanwhile goes in one.
  let [last, typed]: [Promise<unknown>, string] = [started.promise, ""];
  const inTurn = (call: (shell: Awaited<typeof started.promise>) => Promise<unknown>): void => {
    last = last.then(async () => call(await started.promise)).catch(() => undefined);
  };
  const send = (text: string): void => {
    if (!typed)
      inTurn((shell) => {
        const value = new TextEncoder().encode(typed);
        typed = "";
        return process.sendInput({ process: shell, input: { input: { case: "pty", value } } });
      });
    typed += text;
  };
  const keepAlive = (): void =>
    void api
      .act("/sandboxes/:id/refreshes", { params: { id: detail.sandboxID }, body: { duration: LIFE_SECONDS } })
      .catch(() => undefined);
  const timer = setInterval(keepAlive, (LIFE_SECONDS * 1000) / 5);
  const listeners = [
    terminal.onData(send),
    terminal.onResize(() => inTurn((shell) => process.update({ process: shell, pty: size() }))),
  ];
  signal.addEventListener("abort", () =>
    inTurn((shell) => process.sendSignal({ process: shell, signal: Signal.SIGKILL })),
  );
  keepAlive();
  try {
    const shell = { cmd: "/bin/bash", args: ["-l", "-i"], envs: { TERM: "xterm-256color" } };
    for await (const { event: { event } = {} } of process.start({ process: shell, pty: size() }, { signal })) {
      if (event?.case === "start") started.resolve({ selector: { case: "pid", value: event.value.pid } });
      if (event?.case === "end") return event.value.exitCode;
      const output = event?.case === "data" ? event.value.output.value : undefined;
      // A flood of output then waits in the guest, and not in the page.
      if (output) await new Promise<void>((resolve) => terminal.write(output, resolve));
    }
    throw new Error("The connection ended");
  } finally {
    clearInterval(timer);
    for (const listener of listeners) listener.dispose();
  }
}
