/** Carries running sandboxes over a time when their host or container is down. That time does not count against them. */
import { Semaphore } from "../base/async.ts";
import { messageOf } from "../base/errors.ts";
import type { Services } from "../server/node.ts";
import { drain } from "./drain.ts";

const AT_ONCE = 4;

type Parts = Pick<Services, "roster" | "records" | "admission" | "transitions" | "sandboxes" | "events">;

export async function pauseForDowntime(parts: Parts): Promise<void> {
  const { roster, records, transitions, events } = parts;
  const failures = await drain(parts, (id) =>
    roster.change(id, "pause", (record) => {
      const settings = { ...record.settings, remainingMs: Math.max(record.endAt - Date.now(), 0) };
      return transitions.suspend(record.run ? records.update(record, { settings }) : record, {});
    }),
  );
  for (const [id, failure] of failures)
    if (failure) events.announce(id, `was left running: ${messageOf(failure)}`, "error");
}

/** They are dormant at once, so that traffic need not wait for their turn to be resumed. */
export function resumeAfterDowntime({ records, transitions, sandboxes, events }: Parts): void {
  const limit = new Semaphore(AT_ONCE);
  for (const record of records.heldOver()) {
    const { remainingMs = 0, ...settings } = record.settings;
    const life = record.run ? {} : { dormant: true, endAt: Date.now() + remainingMs };
    const changed = records.update(record, { ...life, settings });
    if (record.run) continue;
    transitions.track(changed);
    limit
      .run(() => sandboxes.wake(record.id))
      .catch((error: unknown) => events.announce(record.id, `stays paused: ${messageOf(error)}`, "warn"));
  }
}
