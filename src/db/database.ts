import { Database as Sqlite } from "bun:sqlite";
import { appendFileSync, chmodSync, existsSync, openSync } from "node:fs";
import { type BunSQLiteDatabase, drizzle } from "drizzle-orm/bun-sqlite";
import { migrate } from "drizzle-orm/bun-sqlite/migrator";
import { readMigrationFiles } from "drizzle-orm/migrator";
import { Descriptor, type Shim } from "../../native-ffi/shim/shim.ts";
import { assetPath } from "../base/assets.ts";
import { AenvError } from "../base/errors.ts";

/**
 * The server's SQLite database. A commit survives a crash of the server at once, and a crash of the host after `sync`,
 * which waits for the disk off the event loop.
 */
export class Database implements Disposable {
  readonly orm: BunSQLiteDatabase;
  private readonly sqlite: Sqlite;
  private readonly journal: Descriptor;

  constructor(
    private readonly shim: Shim,
    path: string,
  ) {
    const migrationsFolder = assetPath("migrations");
    if (existsSync(path)) refuseNewer(path, readMigrationFiles({ migrationsFolder }).at(-1)?.folderMillis ?? 0);
    makePrivate(path);
    this.sqlite = new Sqlite(path, { create: true, strict: true });
    this.sqlite.run("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL");
    this.orm = drizzle(this.sqlite);
    migrate(this.orm, { migrationsFolder });
    this.sqlite.run("PRAGMA synchronous = NORMAL; PRAGMA foreign_keys = ON; PRAGMA busy_timeout = 5000");
    this.journal = new Descriptor(openSync(`${path}-wal`, "r"));
  }

  /** `work` must not await. Transactions nest. */
  transaction<T>(work: () => T): T {
    return this.sqlite.transaction(work)();
  }

  async sync(): Promise<void> {
    await this.shim.job("fdatasync", this.journal.fd);
  }

  [Symbol.dispose](): void {
    this.journal[Symbol.dispose]();
    this.sqlite.close();
  }
}

/** It holds sandboxes' tokens and variables, and the home may be open to others. SQLite gives new files its mode. */
function makePrivate(path: string): void {
  if (!existsSync(path)) appendFileSync(path, "", { mode: 0o600 });
  for (const file of [path, `${path}-wal`, `${path}-shm`].filter(existsSync)) chmodSync(file, 0o600);
}

/** The newest applied migration is the database's format version. */
function refuseNewer(path: string, newestKnown: number): void {
  using sqlite = new Sqlite(path, { readonly: true });
  if (!sqlite.query("SELECT 1 FROM sqlite_master WHERE name = '__drizzle_migrations'").get()) return;
  const newest = sqlite.query<{ at: number }, []>("SELECT max(created_at) AS at FROM __drizzle_migrations").get();
  if ((newest?.at ?? 0) > newestKnown) {
    throw new AenvError("conflict", `${path} was written by a newer aenv. Run that version, or use another home`);
  }
}
