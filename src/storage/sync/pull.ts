import { and, eq } from "drizzle-orm";
import { LRUCache } from "lru-cache";
import { allFinished, KeyedLock, Semaphore } from "../../base/async.ts";
import { explaining } from "../../base/errors.ts";
import { tags, templates } from "../../db/schema.ts";
import {
  inBatches,
  Prefix,
  parseTagKey,
  type SandboxObject,
  type TagObject,
  tagKey,
  tagsPrefix,
  unpackSnapshot,
} from "./objects.ts";
import type { SyncParts } from "./parts.ts";
import { BORROWED } from "./state.ts";

const AT_ONCE = 64;
/** With more templates than this, one listing of every tag is cheaper than one for each. */
const FEW = 1000;
const REMEMBERED_ABSENT = 20_000;
const ABSENT_MS = 600_000;

/** Brings in the tags that other hosts wrote, and drops those that they deleted. A change that is still pending wins. */
export class Puller {
  /** One pull of a template at a time, so that the last to end has the newest. */
  private readonly pulling = new KeyedLock();
  private readonly waiting = new Map<string, Promise<void>>();
  private readonly arriving = new Set<string>();
  private readonly absent = new LRUCache<string, true>({ max: REMEMBERED_ABSENT, ttl: ABSENT_MS });
  /** For pulls that no caller waits for. */
  private readonly background = new Semaphore(AT_ONCE);

  constructor(private readonly parts: SyncParts) {}

  /** All of a template's tags, as the store has them now or later. It does all that it can before it throws. */
  pullTags(templateId: string): Promise<void> {
    return this.waiting.getOrInsertComputed(templateId, () =>
      this.pulling.run(templateId, async () => {
        this.waiting.delete(templateId);
        if (!this.parts.templates.row(templateId)) this.arriving.add(templateId);
        await this.pullTemplate(templateId).finally(() => this.arriving.delete(templateId));
      }),
    );
  }

  /** Takes a tag from the node that made it. The next pull puts what the store has in its place. */
  borrow(object: TagObject): Promise<void> {
    const { db, syncState } = this.parts;
    const key = tagKey(object.template.id, object.tag);
    return this.pulling.run(object.template.id, async () => {
      if (syncState.pendingChange(key)) return;
      db.transaction(() => {
        this.replace(key, object);
        syncState.markSynced(key, BORROWED);
      });
    });
  }

  /** Whether this host may so far have only some of its tags. */
  isArriving(templateId: string): boolean {
    return this.arriving.has(templateId);
  }

  /** Whether the store lacked it when last asked, and the feed has not named it since. */
  isAbsent(templateId: string): boolean {
    return this.absent.has(templateId);
  }

  /** For a template that has changed. One that this host does not hold stays in the store. */
  async refresh(templateId: string): Promise<void> {
    this.absent.delete(templateId);
    if (this.parts.templates.row(templateId) || this.pulling.isHeld(templateId))
      await this.background.run(() => this.pullTags(templateId));
  }

  /** For when the feed cannot tell what has changed. */
  async refreshAll(): Promise<void> {
    const { db, syncState, objects } = this.parts;
    this.absent.clear();
    const held = new Set(db.orm.select({ id: templates.id }).from(templates).values().flat() as string[]);
    let suspects = held;
    if (held.size > FEW) {
      const known = syncState.versions(Prefix.tags);
      for await (const { key, version } of objects.list(Prefix.tags)) {
        if (known.get(key) === version) known.delete(key);
        else if (held.has(parseTagKey(key).templateId)) known.set(key, version);
      }
      suspects = new Set(known.keys().map((key) => parseTagKey(key).templateId));
    }
    await allFinished([...suspects].map((id) => this.refresh(id)));
  }

  /** The IDs of this host's sandboxes that another host has recovered. */
  async lostSandboxes(): Promise<string[]> {
    const { objects, syncState, hostId, locks } = this.parts;
    const lost: string[] = [];
    const check = async ([key, version]: [string, string]): Promise<void> => {
      if ((await objects.version(key)) === version) return;
      const object = await locks.run(key, () => objects.read<SandboxObject>(key));
      if (object && object.host !== hostId) lost.push(key.slice(Prefix.sandboxes.length));
    };
    for await (const batch of inBatches(syncState.versions(Prefix.sandboxes))) await allFinished(batch.map(check));
    return lost;
  }

  private async pullTemplate(templateId: string): Promise<void> {
    const { syncState, objects, templates: catalog } = this.parts;
    const known = syncState.versions(tagsPrefix(templateId));
    const changed = new Map<string, string | undefined>(known.keys().map((key) => [key, undefined]));
    for await (const { key, version } of objects.list(tagsPrefix(templateId))) {
      if (known.get(key) === version) changed.delete(key);
      else changed.set(key, version);
    }
    const limit = new Semaphore(AT_ONCE);
    const before = await allFinished([...changed].map(([key, version]) => limit.run(() => this.pullTag(key, version))));
    // Only now, since a build may have lost one tag and gained another.
    catalog.variants.prune(before.filter((id) => id !== undefined));
    if (catalog.row(templateId)) this.absent.delete(templateId);
    else this.absent.set(templateId, true);
  }

  /**
   * The listing may be stale by now, so the object itself decides. A version that is older than it only costs another
   * read. Returns the snapshot that the tag has left.
   */
  private async pullTag(key: string, listed = "unlisted"): Promise<string | undefined> {
    const { db, syncState, objects, locks, signal } = this.parts;
    signal.throwIfAborted();
    if (syncState.pendingChange(key)) return undefined;
    return await locks.run(key, async () => {
      const object = await objects.read<TagObject>(key);
      if (syncState.pendingChange(key) || (!object && !syncState.version(key))) return undefined;
      return explaining(`Cannot take ${key} from the store`, () =>
        db.transaction(() => {
          const before = this.replace(key, object);
          syncState.markSynced(key, object && listed);
          return before;
        }),
      );
    });
  }

  private replace(key: string, object: TagObject | undefined): string | undefined {
    const { db, snapshots, templates: catalog } = this.parts;
    const { templateId, tag } = parseTagKey(key);
    const own = and(eq(tags.templateId, templateId), eq(tags.tag, tag));
    const before = db.orm.delete(tags).where(own).returning().get();
    if (before) queueMicrotask(() => snapshots.collect([before.snapshotId]));
    if (!object) {
      if (catalog.tags(templateId).length === 0) db.orm.delete(templates).where(eq(templates.id, templateId)).run();
      return before?.snapshotId;
    }
    const { template, createdAt, snapshot } = object;
    snapshots.put(unpackSnapshot(snapshot));
    db.orm.insert(templates).values(template).onConflictDoUpdate({ target: templates.id, set: template }).run();
    db.orm.insert(tags).values({ templateId, tag, createdAt, snapshotId: snapshot.id }).run();
    return before?.snapshotId;
  }
}
