import { Database as Sqlite } from "bun:sqlite";
import { appendFileSync, chmodSync, existsSync } from "node:fs";
import { type BunSQLiteDatabase, drizzle } from "drizzle-orm/bun-sqlite";
import { migrate } from "drizzle-orm/bun-sqlite/migrator";
import type { Shim } from "../../native-ffi/shim/shim.ts";
import { assetPath } from "../base/assets.ts";
import { BUSY_MS, Journal, openReader } from "./journal.ts";
import { keepSmall, makeShrinkable } from "./shrink.ts";
import { currentVersion, refuseNewer } from "./version.ts";

/**
 * The server's SQLite database. A commit survives a crash of the server at once, and a crash of the host after `sync`,
 * which waits for the disk off the event loop.
 */
export class Database implements Disposable {
  readonly orm: BunSQLiteDatabase;
  private readonly sqlite: Sqlite;
  private readonly journal: Journal;
  private readonly shrinking: Disposable;
  private readonly committed: (() => void)[] = [];

  constructor(
    shim: Shim,
    private readonly path: string,
  ) {
    refuseNewer(path);
    makePrivate(path);
    this.sqlite = new Sqlite(path, { create: true, strict: true });
    // After a crash even a reader locks the file, while it recovers the journal.
    this.sqlite.run(`PRAGMA busy_timeout = ${BUSY_MS}; PRAGMA auto_vacuum = INCREMENTAL`);
    this.sqlite.run("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL");
    this.orm = drizzle(this.sqlite);
    // The version goes first, and into the file's own header, so that an older server never meets a newer table.
    if (this.sqlite.query("PRAGMA user_version").values()[0]?.[0] !== currentVersion())
      this.sqlite.run(`PRAGMA user_version = ${currentVersion()}; PRAGMA wal_checkpoint(FULL)`);
    migrate(this.orm, { migrationsFolder: assetPath("migrations") });
    makeShrinkable(this.sqlite, path);
    this.sqlite.run("PRAGMA synchronous = NORMAL; PRAGMA foreign_keys = ON; PRAGMA temp_store = MEMORY");
    this.journal = new Journal(shim, this.sqlite, path);
    this.shrinking = keepSmall(this.sqlite, path, this.journal);
  }

  /** `work` must not await. Transactions nest. */
  transaction<T>(work: () => T): T {
    const earlier = this.committed.length;
    try {
      return this.sqlite.transaction(work)();
    } catch (error) {
      this.committed.length = earlier;
      throw error;
    } finally {
      if (!this.sqlite.inTransaction) for (const follow of this.committed.splice(0)) follow();
    }
  }

  /** Calls `follow`, which must not throw, once what has been written so far is committed. A rollback drops it. */
  afterCommit(follow: () => void): void {
    if (this.sqlite.inTransaction) this.committed.push(follow);
    else follow();
  }

  /** The database as it is now, whatever is written later. The journal grows until this is disposed. */
  view(): Disposable & { orm: BunSQLiteDatabase } {
    const { reader, ...end } = openReader(this.path);
    return { orm: drizzle(reader), ...end };
  }

  sync(): Promise<void> {
    return this.journal.sync();
  }

  [Symbol.dispose](): void {
    this.shrinking[Symbol.dispose]();
    this.journal[Symbol.dispose]();
    this.sqlite.close();
  }
}

/** It holds sandboxes' tokens and variables, and the home may be open to others. SQLite gives new files its mode. */
function makePrivate(path: string): void {
  if (!existsSync(path)) appendFileSync(path, "", { mode: 0o600 });
  for (const file of [path, `${path}-wal`, `${path}-shm`].filter(existsSync)) chmodSync(file, 0o600);
}
