import { allFinished } from "../../base/async.ts";
import type { Hosts } from "./hosts.ts";
import { inBatches, type Objects, Prefix, parseTimePath, timePath } from "./objects.ts";

export const DAY_MS = 86_400_000;
const KEPT_MS: number = 7 * DAY_MS;
/** An entry can appear this long after the time in its key, as clocks differ and writes are repeated. */
export const LATE_MS = 300_000;
/** The subject of an entry that says that some host has recovered sandboxes. No template has a capital in its ID. */
export const RECOVERY = "Recovery";

export interface FeedEntry {
  key: string;
  at: number;
  /** A template's ID, or `RECOVERY`. */
  subject: string;
}

/** Says in the store that this has changed, or is about to. */
export function noteChange(objects: Objects, subject: string): Promise<void> {
  return objects.write(`${Prefix.changes}${timePath(Date.now())}.${subject}`, {});
}

/** What has changed in the store lately. An entry's key says all, so one request reads a thousand of them. */
export class Feed {
  constructor(
    private readonly objects: Objects,
    private readonly hosts: Pick<Hosts, "unfedUntil">,
  ) {}

  /** Whether `since` has every change from this time on. */
  covers(time: number): boolean {
    return time > this.hosts.unfedUntil && time > Date.now() - KEPT_MS + DAY_MS;
  }

  /** Oldest first, beginning somewhat earlier. */
  async *since(time: number): AsyncGenerator<FeedEntry> {
    for await (const { key, name } of this.objects.list(Prefix.changes, timePath(time - LATE_MS))) {
      const { ms, subject } = parseTimePath(name);
      yield { key, at: ms, subject };
    }
  }

  async trim(signal: AbortSignal): Promise<void> {
    for await (const batch of inBatches(this.since(0))) {
      signal.throwIfAborted();
      const old = batch.filter(({ at }) => at < Date.now() - KEPT_MS);
      await allFinished(old.map(({ key }) => this.objects.delete(key)));
      if (old.length < batch.length) return;
    }
  }
}
