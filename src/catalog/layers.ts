import { eq, sql } from "drizzle-orm";
import { messageOf } from "../base/errors.ts";
import type { Logger } from "../base/log.ts";
import type { LayerFolder } from "../block/layer-folder.ts";
import type { Database } from "../db/database.ts";
import { derivations, snapshotLayers } from "../db/schema.ts";
import { Pins } from "./pins.ts";

/** Decides how long layer files live: while a snapshot lists them, or something in this process pins them. */
export class Layers {
  private readonly pins = new Pins((ids) => this.collect(ids));
  private readonly removals = new Set<Promise<void>>();
  private readonly firstUser: { get(values: { id: string }): unknown };

  constructor(
    private readonly db: Database,
    readonly folder: LayerFolder,
    private readonly log: Logger,
  ) {
    const listed = eq(snapshotLayers.layerId, sql.placeholder("id"));
    this.firstUser = db.orm.select().from(snapshotLayers).where(listed).limit(1).prepare();
  }

  pin(ids: readonly string[]): Disposable {
    return this.pins.pin(ids);
  }

  /** Removes, in the background, those of these layers that nothing needs. What it misses is swept at start-up. */
  collect(ids: readonly string[]): void {
    const removal = this.remove(ids)
      .catch((error: unknown) => this.log.warn(`Cannot remove unused layers: ${messageOf(error)}`))
      .finally(() => this.removals.delete(removal));
    this.removals.add(removal);
  }

  /** Only at start-up: it takes files that are being written for debris. */
  async sweep(inUse: () => Promise<ReadonlySet<string>>): Promise<void> {
    // In this order, a file that a running guest's first write makes meanwhile is safe.
    const files = await this.folder.list();
    const needed = await inUse();
    await this.remove(files.filter((id) => !needed.has(id)));
  }

  async idle(): Promise<void> {
    await Promise.all(this.removals);
  }

  /** The stack that was recorded under `key`, if its layers still exist. */
  derived(key: string): string[] | undefined {
    return this.db.orm.select().from(derivations).where(eq(derivations.key, key)).get()?.layers;
  }

  /** The layers must be durable already. */
  recordDerived(key: string, layers: string[]): void {
    const row = { key, layers, topLayerId: layers.at(-1) ?? "" };
    this.db.orm.insert(derivations).values(row).onConflictDoUpdate({ target: derivations.key, set: row }).run();
  }

  private async remove(ids: readonly string[]): Promise<void> {
    const unused = ids.filter((id) => !this.pins.has(id) && !this.firstUser.get({ id }));
    if (unused.length === 0) return;
    this.db.transaction(() => {
      for (const id of unused) this.db.orm.delete(derivations).where(eq(derivations.topLayerId, id)).run();
    });
    // Otherwise a crash of the host could bring back a row whose files are gone.
    await this.db.sync();
    for (const id of unused) await this.folder.remove(id);
  }
}
