import { EventEmitter } from "node:events";
import { and, eq, gt, notExists, type SQL, sql } from "drizzle-orm";
import { AenvError, messageOf } from "../../base/errors.ts";
import type { Logger } from "../../base/log.ts";
import type { Database } from "../../db/database.ts";
import { layersOf, MANIFEST_VERSION, type Manifest, type Snapshot, stacksOf } from "../../db/manifest.ts";
import { sandboxes, snapshotLayers, snapshots, stepCaptures, tags } from "../../db/schema.ts";
import { applyMerge, type Merge } from "../block/merge.ts";
import type { Layers } from "./layers.ts";
import { Pins } from "./pins.ts";

const SWEEP_STEP = 200;
const SWEEP_REST_MS = 50;

/** A snapshot that will not be removed until this is disposed. */
export interface HeldSnapshot extends Snapshot, Disposable {}

/** The stored captures. Each lives while a tag, a sandbox or a step points at it, or something in this process holds it. */
export class Snapshots extends EventEmitter<{ added: [Snapshot] }> {
  private readonly pins = new Pins((ids) => this.collect(ids));
  private readonly byId: { get(values: { id: string }): Snapshot | undefined };
  private readonly manifestById: { get(values: { id: string }): Pick<Snapshot, "manifest"> | undefined };
  private readonly unused: SQL | undefined;

  constructor(
    private readonly db: Database,
    private readonly layers: Layers,
    /** Told what a snapshot was, when it has gone or has other layers. */
    private readonly onOutdated: (manifest: Manifest) => void,
    private readonly log: Logger,
  ) {
    super();
    const { orm } = db;
    this.byId = orm
      .select()
      .from(snapshots)
      .where(eq(snapshots.id, sql.placeholder("id")))
      .prepare();
    this.manifestById = orm
      .select({ manifest: snapshots.manifest })
      .from(snapshots)
      .where(eq(snapshots.id, sql.placeholder("id")))
      .prepare();
    this.unused = and(
      notExists(orm.select().from(tags).where(eq(tags.snapshotId, snapshots.id))),
      notExists(orm.select().from(sandboxes).where(eq(sandboxes.snapshotId, snapshots.id))),
      notExists(orm.select().from(stepCaptures).where(eq(stepCaptures.snapshotId, snapshots.id))),
    );
  }

  /** Its layers must be durable already. Call it in the transaction that makes something point at it, where `added` is emitted. */
  add(snapshot: Snapshot): void {
    this.db.orm.insert(snapshots).values(snapshot).run();
    this.list(snapshot.id, snapshot.manifest);
    this.emit("added", snapshot);
  }

  /** As `add`, for one from the store. It may be here already, with other layers if either host has compacted it. */
  put(snapshot: Snapshot): void {
    const existing = this.manifestById.get({ id: snapshot.id })?.manifest;
    if (existing && !Bun.deepEquals(existing, snapshot.manifest))
      this.replace(snapshot.id, existing, snapshot.manifest);
    if (existing) return;
    this.db.orm.insert(snapshots).values(snapshot).run();
    this.list(snapshot.id, snapshot.manifest);
  }

  /** Makes every snapshot that has the merge's run use the merged layer instead. */
  applyMerge(merge: Merge): void {
    const users = this.db.orm
      .select()
      .from(snapshotLayers)
      .where(eq(snapshotLayers.layerId, merge.run.at(-1) ?? ""));
    this.db.transaction(() => {
      for (const { snapshotId } of users.all()) {
        const before = this.manifest(snapshotId);
        const after = structuredClone(before);
        for (const { layers } of stacksOf(after))
          layers.splice(0, layers.length, ...(applyMerge(layers, merge) ?? layers));
        this.replace(snapshotId, before, after);
      }
    });
  }

  /** Unlike `hold`, it leaves the device state unread. */
  manifest(id: string): Manifest {
    return usable(id, this.manifestById.get({ id })).manifest;
  }

  hold(id: string): HeldSnapshot {
    const snapshot = usable(id, this.byId.get({ id }));
    const pins = new DisposableStack();
    pins.use(this.pin(id));
    // Compaction may give the snapshot other layers while this copy of its manifest is in use.
    pins.use(this.layers.pin(layersOf(snapshot.manifest)));
    return { ...snapshot, [Symbol.dispose]: () => pins.dispose() };
  }

  pin(id: string): Disposable {
    return this.pins.pin([id]);
  }

  /** Removes those of these snapshots that nothing needs, and then their layers. What it misses is swept after the next start. */
  collect(ids: readonly string[]): void {
    try {
      for (const id of ids) this.layers.collect(this.forget([id]));
    } catch (error) {
      this.log.warn(`Cannot remove unused snapshots: ${messageOf(error)}`);
    }
  }

  /** As `collect`, but it only returns their layers. */
  forget(ids: readonly string[]): string[] {
    return ids.flatMap((id) => {
      if (this.pins.has(id)) return [];
      const doomed = and(eq(snapshots.id, id), this.unused);
      const removed = this.db.orm.delete(snapshots).where(doomed).returning({ manifest: snapshots.manifest }).get();
      if (removed) this.onOutdated(removed.manifest);
      return removed ? layersOf(removed.manifest) : [];
    });
  }

  /** Removes all that nothing needs, a few at a time, so that a large catalog holds nothing up. */
  async sweep(signal: AbortSignal): Promise<void> {
    for (let after: string | undefined = ""; after !== undefined && !signal.aborted; await Bun.sleep(SWEEP_REST_MS)) {
      const rest = this.db.orm
        .select({ id: snapshots.id, unused: sql`${this.unused}` })
        .from(snapshots)
        .where(gt(snapshots.id, after));
      const rows: { id: string; unused: unknown }[] = rest.orderBy(snapshots.id).limit(SWEEP_STEP).all();
      this.collect(rows.filter(({ unused }) => unused).map(({ id }) => id));
      after = rows.at(-1)?.id;
    }
  }

  private list(id: string, manifest: Manifest): void {
    const layers = JSON.stringify(layersOf(manifest));
    this.db.orm.insert(snapshotLayers).select(sql`SELECT ${id}, value FROM json_each(${layers})`).run();
  }

  private replace(id: string, before: Manifest, manifest: Manifest): void {
    this.db.orm.update(snapshots).set({ manifest }).where(eq(snapshots.id, id)).run();
    this.db.orm.delete(snapshotLayers).where(eq(snapshotLayers.snapshotId, id)).run();
    this.list(id, manifest);
    // Not before the caller's transaction has ended.
    queueMicrotask(() => {
      this.onOutdated(before);
      this.layers.collect(layersOf(before));
    });
  }
}

function usable<Row extends Pick<Snapshot, "manifest">>(id: string, row: Row | undefined): Row {
  if (!row) throw new AenvError("not_found", `The snapshot ${id} does not exist`);
  if (row.manifest.version > MANIFEST_VERSION) {
    throw new AenvError("conflict", `The snapshot ${id} was taken by a newer aenv. Upgrade this server`);
  }
  return row;
}
