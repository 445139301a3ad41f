import { constants } from "node:os";

const ENDING_SIGNALS: NodeJS.Signals[] = ["SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT"];

export function exitCodeFor(signal: NodeJS.Signals): number {
  return 128 + constants.signals[signal];
}

/** Until disposed, the signals that would end this process go to `handler` instead. */
export function onEndingSignal(handler: (signal: NodeJS.Signals) => void): Disposable {
  const handlers = new DisposableStack();
  for (const signal of ENDING_SIGNALS) {
    const listener = (): void => handler(signal);
    process.on(signal, listener);
    handlers.defer(() => process.off(signal, listener));
  }
  return handlers;
}

/** Runs `cleanUp` once: on disposal, or if the process exits before that. */
export function finallyOrAtExit(cleanUp: () => void): Disposable {
  process.once("exit", cleanUp);
  return {
    [Symbol.dispose]: (): void => {
      process.off("exit", cleanUp);
      cleanUp();
    },
  };
}
