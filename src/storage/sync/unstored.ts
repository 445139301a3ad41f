/** Layers that nodes share before the store has them. The notes are in the database, so they last as what refers to them does. */
import { setTimeout } from "node:timers/promises";
import { and, eq, gte, lt } from "drizzle-orm";
import { LRUCache } from "lru-cache";
import { AenvError } from "../../base/errors.ts";
import type { Database } from "../../db/database.ts";
import { facts } from "../../db/schema.ts";
import { layerKey, type Store } from "../store/store.ts";

const PATIENCE_MS = 30_000;
const POLL_MS = 250;
/** Layers that were waited for in vain. Waiting again for a lost node's would take every upload's turn. */
const overdue: LRUCache<string, true> = new LRUCache({ max: 10_000 });

/** By layer, the node that made it and has not stored it yet. */
export type Unstored = Record<string, string>;

/** `borrowed`: other nodes' layers that this one refers to. `lent`: its own, which others refer to. */
export class UnstoredNotes {
  constructor(
    private readonly db: Database,
    private readonly kind: "borrowed" | "lent",
  ) {}

  all(): Unstored {
    const range = and(gte(facts.name, this.nameOf("")), lt(facts.name, `${this.kind}0`));
    const rows = this.db.orm.select().from(facts).where(range).all();
    return Object.fromEntries(rows.map(({ name, value }) => [name.slice(this.nameOf("").length), value]));
  }

  makerOf(layer: string): string | undefined {
    const named = eq(facts.name, this.nameOf(layer));
    return this.db.orm.select().from(facts).where(named).get()?.value;
  }

  add(unstored: Unstored): void {
    const rows = Object.entries(unstored).map(([layer, value]) => ({ name: this.nameOf(layer), value }));
    if (rows.length > 0) this.db.orm.insert(facts).values(rows).onConflictDoNothing().run();
  }

  remove(layer: string): void {
    const named = eq(facts.name, this.nameOf(layer));
    this.db.orm.delete(facts).where(named).run();
  }

  private nameOf(layer: string): string {
    return `${this.kind}/${layer}`;
  }
}

/**
 * For a layer that has no file here. It resolves at once unless the layer is borrowed, and then when the store has it.
 * Whatever writes an object that lists a layer must have waited for this.
 */
export async function awaitBorrowed(
  { db, objects, signal }: { db: Database; objects: { store: Pick<Store, "stat"> }; signal: AbortSignal },
  layer: string,
  patienceMs: number = PATIENCE_MS,
): Promise<void> {
  const notes = new UnstoredNotes(db, "borrowed");
  const maker = notes.makerOf(layer);
  if (!maker) return;
  for (const deadline = performance.now() + patienceMs; !(await objects.store.stat(layerKey(layer))); ) {
    if (overdue.has(layer) || performance.now() >= deadline) {
      if (patienceMs > 0) overdue.set(layer, true);
      throw new AenvError("unavailable", `The layer ${layer} is on the node ${maker}, which has not stored it yet`);
    }
    await setTimeout(POLL_MS, undefined, { signal });
  }
  notes.remove(layer);
}
