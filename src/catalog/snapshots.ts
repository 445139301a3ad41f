import { and, eq, notExists, type SQL, sql } from "drizzle-orm";
import { AenvError, messageOf } from "../base/errors.ts";
import type { Logger } from "../base/log.ts";
import type { Database } from "../db/database.ts";
import { sandboxes, snapshotLayers, snapshots, tags } from "../db/schema.ts";
import type { Layers } from "./layers.ts";
import { layersOf, MANIFEST_VERSION, type Manifest, type Snapshot } from "./manifest.ts";
import { Pins } from "./pins.ts";

/** A snapshot that will not be removed until this is disposed. */
export interface HeldSnapshot extends Snapshot, Disposable {}

/** The stored captures. Each lives while a tag or a sandbox points at it, or something in this process holds it. */
export class Snapshots {
  private readonly pins = new Pins((ids) => this.collect(ids));
  private readonly byId: { get(values: { id: string }): Snapshot | undefined };
  private readonly unused: SQL | undefined;

  constructor(
    private readonly db: Database,
    private readonly layers: Layers,
    private readonly onRemoved: (id: string) => void,
    private readonly log: Logger,
  ) {
    const { orm } = db;
    this.byId = orm
      .select()
      .from(snapshots)
      .where(eq(snapshots.id, sql.placeholder("id")))
      .prepare();
    this.unused = and(
      notExists(orm.select().from(tags).where(eq(tags.snapshotId, snapshots.id))),
      notExists(orm.select().from(sandboxes).where(eq(sandboxes.snapshotId, snapshots.id))),
    );
  }

  /** Its layers must be durable already. Call it in the transaction that makes something point at it. */
  add(snapshot: Snapshot): void {
    const layers = JSON.stringify(layersOf(snapshot.manifest));
    this.db.orm.insert(snapshots).values(snapshot).run();
    this.db.orm.insert(snapshotLayers).select(sql`SELECT ${snapshot.id}, value FROM json_each(${layers})`).run();
  }

  manifest(id: string): Manifest {
    return this.get(id).manifest;
  }

  hold(id: string): HeldSnapshot {
    return { ...this.get(id), ...this.pin(id) };
  }

  pin(id: string): Disposable {
    return this.pins.pin([id]);
  }

  /** Removes those of these snapshots that nothing needs, and then their layers. What it misses is swept at start-up. */
  collect(ids: readonly string[]): void {
    try {
      for (const id of ids.filter((candidate) => !this.pins.has(candidate))) {
        const doomed = and(eq(snapshots.id, id), this.unused);
        const removed = this.db.orm.delete(snapshots).where(doomed).returning({ manifest: snapshots.manifest }).get();
        if (!removed) continue;
        this.onRemoved(id);
        this.layers.collect(layersOf(removed.manifest));
      }
    } catch (error) {
      this.log.warn(`Cannot remove unused snapshots: ${messageOf(error)}`);
    }
  }

  sweep(): void {
    const rows = this.db.orm.select({ id: snapshots.id }).from(snapshots).where(this.unused).all();
    this.collect(rows.map(({ id }) => id));
  }

  private get(id: string): Snapshot {
    const snapshot = this.byId.get({ id });
    if (!snapshot) throw new AenvError("not_found", `The snapshot ${id} does not exist`);
    if (snapshot.manifest.version > MANIFEST_VERSION) {
      throw new AenvError("conflict", `The snapshot ${id} was taken by a newer aenv. Upgrade this server`);
    }
    return snapshot;
  }
}
