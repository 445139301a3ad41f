import { allFinished } from "../../base/async.ts";
import { BASE_TEMPLATE, templateIdOf } from "../catalog/templates.ts";
import { type Feed, RECOVERY } from "./feed.ts";
import type { SyncParts } from "./parts.ts";
import type { Puller } from "./pull.ts";

const READ_UNTIL = "has read the feed until";

/** Keeps the templates that this host holds as the store has them. It fetches no others. */
export class Follower {
  /** The entries that the last look dealt with, which the next one meets again. */
  private seen = new Set<string>();

  constructor(
    private readonly parts: Pick<SyncParts, "syncState">,
    private readonly feed: Feed,
    private readonly puller: Puller,
  ) {}

  /** `onRecovery` is called if some host may have taken sandboxes from this one. */
  async follow(onRecovery: () => Promise<void>): Promise<void> {
    const { syncState } = this.parts;
    const [began, readUntil] = [Date.now(), Number(syncState.fact(READ_UNTIL) ?? 0)];
    if (this.feed.covers(readUntil)) {
      const [seen, changed] = [new Set<string>(), new Set<string>()];
      for await (const { key, subject } of this.feed.since(readUntil)) {
        seen.add(key);
        if (!this.seen.has(key)) changed.add(subject);
      }
      if (changed.delete(RECOVERY)) await onRecovery();
      await allFinished([...changed].map((id) => this.puller.refresh(id)));
      this.seen = seen;
    } else {
      await onRecovery();
      // A user's template may have taken the place of the one that a new host is about to make.
      await allFinished([this.puller.refreshAll(), this.puller.pullTags(templateIdOf(BASE_TEMPLATE))]);
    }
    syncState.record(READ_UNTIL, `${began}`);
  }
}
