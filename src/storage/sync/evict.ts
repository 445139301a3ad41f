import { and, count, eq, gt, inArray, isNull, notExists, notInArray, or, sql } from "drizzle-orm";
import { LRUCache } from "lru-cache";
import { derivations, sandboxes, templates } from "../../db/schema.ts";
import { BASE_TEMPLATE } from "../catalog/templates.ts";
import { variantsIdsOf } from "../catalog/variant-tags.ts";
import type { Indexer } from "./indexer.ts";
import { Prefix, tagKey, tagsPrefix } from "./objects.ts";
import type { SyncParts } from "./parts.ts";

/** How many templates and snapshots a host holds, beyond those that it must. */
export const MAX_HELD = 10_000;
const IN_USE_MS = 3_600_000;
/** The event loop is held for this many at a time. */
const STEP = 200;

/** Drops this host's copies of stored templates and snapshots, in the order of their arrival, but for those in use. */
export class Evictor {
  private readonly used: LRUCache<string, true>;
  private readonly kept = new Set<Set<string>>();
  /** Rows up to this one were spared, and get their next look when the others have had theirs. */
  private after = 0;

  constructor(
    private readonly parts: SyncParts,
    private readonly indexer: Pick<Indexer, "isComplete">,
    private readonly limit: number = MAX_HELD,
  ) {
    this.used = new LRUCache({ max: Math.ceil(limit / 2), ttl: IN_USE_MS });
  }

  noteUse(templateId: string): void {
    this.used.set(templateId, true);
  }

  /** Whatever is added to the result stays until that is disposed. */
  keep(): Set<string> & Disposable {
    const ids = new Set<string>();
    this.kept.add(ids);
    return Object.assign(ids, { [Symbol.dispose]: () => void this.kept.delete(ids) });
  }

  /** False once there is no more to do for now. */
  evict(): boolean {
    const { db, syncState } = this.parts;
    // Until then, lists rely on what an upgraded host holds.
    if (syncState.feedsSince > 0 && !this.indexer.isComplete) return false;
    const unmetered = or(isNull(templates.project), notInArray(templates.project, this.parts.meteredProjects()));
    // Without an index, so that rows come in their order.
    const evictable = and(sql`+${templates.kind} IN ('template', 'snapshot')`, unmetered);
    const excess = (db.orm.select({ held: count() }).from(templates).where(evictable).get()?.held ?? 0) - this.limit;
    if (excess <= 0) return false;
    const position = sql<number>`${templates}.rowid`;
    // A sandbox's rescued disk is found by its name, without a look in the store.
    const sourceIsGone = notExists(db.orm.select().from(sandboxes).where(eq(sandboxes.id, templates.sandboxId)));
    const rows = db.orm
      .select({ position, id: templates.id, name: templates.name })
      .from(templates)
      .where(and(gt(position, this.after), evictable, sourceIsGone))
      .orderBy(position)
      .limit(Math.min(excess, STEP))
      .all();
    this.after = rows.at(-1)?.position ?? 0;
    const inUse = (id: string): boolean => this.used.has(id) || this.kept.values().some((ids) => ids.has(id));
    db.transaction(() => {
      for (const { id, name } of rows) if (name !== BASE_TEMPLATE && !inUse(id)) this.drop(id);
    });
    return rows.length > 0;
  }

  /** Nothing of this reaches the store: no deletion, and no mark on a layer. */
  private drop(templateId: string): void {
    const { db, templates: catalog, snapshots, layers, syncState, locks } = this.parts;
    const ids = [templateId, ...catalog.tags(templateId).flatMap(({ snapshotId }) => variantsIdsOf(snapshotId))];
    const tags = ids.flatMap((id) => catalog.tags(id));
    const keys = tags.map(({ templateId: id, tag }) => tagKey(id, tag));
    if (ids.some((id) => syncState.pending(tagsPrefix(id)).length > 0) || keys.some((key) => locks.isHeld(key))) return;
    db.orm.delete(templates).where(inArray(templates.id, ids)).run();
    for (const key of keys) syncState.markSynced(key, undefined);
    for (const id of snapshots.forget(tags.map(({ snapshotId }) => snapshotId))) {
      if (layers.isListed(id) || layers.isPinned(id)) continue;
      db.orm.delete(derivations).where(eq(derivations.topLayerId, id)).run();
      syncState.markSynced(Prefix.layers + id, undefined);
    }
  }
}
