import { messageOf } from "../base/errors.ts";
import { repeat } from "../base/repeat.ts";
import { Prefix } from "../replica/objects.ts";
import type { Services } from "../server/node.ts";
import type { Instance } from "./instance.ts";

const SURVEY_MS = 500;

/** Captures each running sandbox now and then, and has that stored, which bounds what the loss of its host costs. */
export function takeCheckpoints(
  { roster, transitions, ledger, events, log }: Pick<Services, "roster" | "transitions" | "ledger" | "events" | "log">,
  seconds: number,
): Disposable {
  const stopping = new AbortController();
  const last = new WeakMap<Instance, number>();
  const checkpoint = (id: string, instance: Instance): Promise<void> =>
    roster
      .change(id, "checkpoint", async (record) => {
        if (roster.running.get(id) !== instance) return;
        using _ = await transitions.capture(record, { final: false, also: () => ledger.note(Prefix.sandboxes + id) });
      })
      .catch((error: unknown) => roster.running.has(id) && events.add(id, messageOf(error), "warn"))
      .then(() => void last.set(instance, Date.now()));
  const onFailure = (error: unknown): void => log.warn(`Cannot take checkpoints: ${messageOf(error)}`);
  repeat({ ms: SURVEY_MS, signal: stopping.signal, onFailure }, async () => {
    for (const [id, instance] of roster.running) {
      if (!last.has(instance)) last.set(instance, Date.now());
      const due = Date.now() - (last.get(instance) ?? 0) >= seconds * 1000;
      // A store that is slow or down gets no backlog.
      if (due && !ledger.change(Prefix.sandboxes + id) && !stopping.signal.aborted) await checkpoint(id, instance);
    }
  });
  return { [Symbol.dispose]: () => stopping.abort() };
}
