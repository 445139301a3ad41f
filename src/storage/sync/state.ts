import { and, count, eq, gte, lt, notExists, type SQL, sql } from "drizzle-orm";
import type { SQLiteColumn } from "drizzle-orm/sqlite-core";
import { randomId } from "../../base/ids.ts";
import type { Database } from "../../db/database.ts";
import { facts, mirrored, outbox, snapshotLayers } from "../../db/schema.ts";
import { Prefix } from "./objects.ts";

export type Change = typeof outbox.$inferSelect;

/** In place of a version, for a tag that came from the node that made it, and that the store may lack. */
export const BORROWED = "borrowed";

const TAG_KEY = (row: string): string => `'${Prefix.tags}' || ${row}.template_id || '/' || ${row}.tag || '.tag'`;
const SANDBOX_KEY: string = `'${Prefix.sandboxes}' || old.id`;
const KNOWN: string = `EXISTS (SELECT 1 FROM mirrored WHERE key = ${SANDBOX_KEY}) OR EXISTS (SELECT 1 FROM outbox WHERE key = ${SANDBOX_KEY})`;

/** Each event, with the keys that it changes. A sandbox that was never paused has none. */
const TRIGGERS: Record<string, string> = {
  "INSERT ON tags": `SELECT ${TAG_KEY("new")}, 1 WHERE true`,
  "UPDATE ON tags": `SELECT ${TAG_KEY("new")}, 1 WHERE true`,
  "DELETE ON tags": `SELECT ${TAG_KEY("old")}, 1 WHERE true`,
  "UPDATE OF public ON templates": `SELECT ${TAG_KEY("tags")}, 1 FROM tags WHERE template_id = new.id AND new.public <> old.public`,
  "UPDATE OF run ON sandboxes": `SELECT ${SANDBOX_KEY}, 1 WHERE new.run IS NULL OR ${KNOWN}`,
  "UPDATE OF snapshot_id ON sandboxes": `SELECT ${SANDBOX_KEY}, 1 WHERE ${KNOWN}`,
  "DELETE ON sandboxes": `SELECT ${SANDBOX_KEY}, 1 WHERE ${KNOWN}`,
  "UPDATE OF manifest ON snapshots": `SELECT ${TAG_KEY("tags")}, 1 FROM tags WHERE snapshot_id = new.id
    UNION ALL SELECT '${Prefix.sandboxes}' || id, 1 FROM sandboxes WHERE snapshot_id = new.id AND run IS NULL`,
  "INSERT ON derivations": `SELECT '${Prefix.derivations}' || new.key, 1 WHERE true`,
  "UPDATE ON derivations": `SELECT '${Prefix.derivations}' || new.key, 1 WHERE true`,
};

/** A prefix ends in a slash. */
function below(key: SQLiteColumn, prefix: string): SQL | undefined {
  return and(gte(key, prefix), lt(key, `${prefix.slice(0, -1)}0`));
}

/**
 * What this host has yet to upload, and what it knows to be there. Triggers note each change in the transaction that
 * makes it, so no code path can forget one and no crash can lose one.
 */
export class SyncState {
  /** What other hosts know this home by. */
  readonly hostId: string;
  /** When this home was upgraded from 0.1.0, or 0. */
  readonly feedsSince: number;

  constructor(private readonly db: Database) {
    this.feedsSince = Number(this.establish("feeds since", this.fact("host") ? `${Date.now()}` : "0"));
    this.hostId = this.establish("host", randomId());
    for (const [index, [event, keys]] of Object.entries(TRIGGERS).entries()) {
      const markChanged = `INSERT INTO outbox ${keys} ON CONFLICT DO UPDATE SET revision = revision + 1`;
      db.orm.run(sql.raw(`CREATE TEMP TRIGGER outbox_${index} AFTER ${event} BEGIN ${markChanged}; END`));
    }
  }

  markChanged(key: string): void {
    const set = { revision: sql`${outbox.revision} + 1` };
    this.db.orm.insert(outbox).values({ key, revision: 1 }).onConflictDoUpdate({ target: outbox.key, set }).run();
  }

  /** Returns what gives the keys below `prefix` that are pending, and have changed since it was last called. */
  follow(prefix: string): () => string[] {
    const { orm } = this.db;
    orm.run(sql`CREATE TEMP TABLE followed AS SELECT key FROM outbox WHERE ${below(outbox.key, prefix)}`);
    for (const event of ["INSERT", "UPDATE"]) {
      const when = `AFTER ${event} ON outbox WHEN new.key LIKE '${prefix}%'`;
      orm.run(
        sql.raw(`CREATE TEMP TRIGGER followed_${event} ${when} BEGIN INSERT INTO followed VALUES (new.key); END`),
      );
    }
    return () =>
      orm
        .values<[string]>(sql`DELETE FROM followed RETURNING key`)
        .flat()
        .filter((key) => this.pendingChange(key));
  }

  /** Oldest first. */
  pending(prefix?: string): Change[] {
    return this.db.orm
      .select()
      .from(outbox)
      .where(prefix ? below(outbox.key, prefix) : undefined)
      .orderBy(sql`rowid`)
      .all();
  }

  pendingCount(): number {
    return this.db.orm.select({ count: count() }).from(outbox).get()?.count ?? 0;
  }

  pendingChange(key: string): Change | undefined {
    return this.db.orm.select().from(outbox).where(eq(outbox.key, key)).get();
  }

  /** The store's object, of this version or none, is as the host had it at that revision; by default, as it has it now. */
  markSynced(key: string, version: string | undefined, revision?: number): void {
    const { orm } = this.db;
    this.db.transaction(() => {
      orm
        .delete(outbox)
        .where(and(eq(outbox.key, key), revision ? eq(outbox.revision, revision) : undefined))
        .run();
      orm.delete(mirrored).where(eq(mirrored.key, key)).run();
      if (version) orm.insert(mirrored).values({ key, version }).run();
    });
  }

  version(key: string): string | undefined {
    return this.db.orm.select().from(mirrored).where(eq(mirrored.key, key)).get()?.version;
  }

  /** By key. */
  versions(prefix: string): Map<string, string> {
    return new Map(
      this.db.orm.select().from(mirrored).where(below(mirrored.key, prefix)).values() as [string, string][],
    );
  }

  /** The layers that this host has uploaded, or begun to, and that no snapshot of its own lists. */
  unlistedUploads(): string[] {
    const id = sql<string>`substr(${mirrored.key}, ${Prefix.layers.length + 1})`;
    const listed = this.db.orm.select().from(snapshotLayers).where(eq(snapshotLayers.layerId, id));
    const rows = this.db.orm
      .select({ id })
      .from(mirrored)
      .where(and(below(mirrored.key, Prefix.layers), notExists(listed)));
    return rows.all().map((row) => row.id);
  }

  isStored(key: string): boolean {
    return (this.version(key) ?? BORROWED) !== BORROWED && !this.pendingChange(key);
  }

  fact(name: string): string | undefined {
    return this.db.orm.select().from(facts).where(eq(facts.name, name)).get()?.value;
  }

  record(name: string, value: string): void {
    this.db.orm.insert(facts).values({ name, value }).onConflictDoUpdate({ target: facts.name, set: { value } }).run();
  }

  /** Keeps an earlier value, and returns the one that holds. */
  establish(name: string, value: string): string {
    this.db.orm.insert(facts).values({ name, value }).onConflictDoNothing().run();
    return this.fact(name) ?? value;
  }
}
