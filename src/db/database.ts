import { Database as Sqlite } from "bun:sqlite";
import { appendFileSync, chmodSync, existsSync, openSync } from "node:fs";
import { type BunSQLiteDatabase, drizzle } from "drizzle-orm/bun-sqlite";
import { migrate } from "drizzle-orm/bun-sqlite/migrator";
import { Descriptor, type Shim } from "../../native-ffi/shim/shim.ts";
import { assetPath } from "../base/assets.ts";
import { currentVersion, refuseNewer } from "./version.ts";

/** Four times what SQLite lets the journal grow to before it starts again at its beginning. */
const JOURNAL_RESERVE: number = 16 << 20;

/**
 * The server's SQLite database. A commit survives a crash of the server at once, and a crash of the host after `sync`,
 * which waits for the disk off the event loop.
 */
export class Database implements Disposable {
  readonly orm: BunSQLiteDatabase;
  private readonly sqlite: Sqlite;
  private readonly journal: Descriptor;
  private damaged = false;

  constructor(
    private readonly shim: Shim,
    private readonly path: string,
  ) {
    refuseNewer(path);
    makePrivate(path);
    this.sqlite = new Sqlite(path, { create: true, strict: true });
    // After a crash even a reader locks the file, while it recovers the journal.
    this.sqlite.run("PRAGMA busy_timeout = 5000; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL");
    this.orm = drizzle(this.sqlite);
    // The version goes first, and into the file's own header, so that an older server never meets a newer table.
    if (this.sqlite.query("PRAGMA user_version").values()[0]?.[0] !== currentVersion())
      this.sqlite.run(`PRAGMA user_version = ${currentVersion()}; PRAGMA wal_checkpoint(FULL)`);
    migrate(this.orm, { migrationsFolder: assetPath("migrations") });
    this.sqlite.run("PRAGMA synchronous = NORMAL; PRAGMA foreign_keys = ON");
    this.journal = new Descriptor(openSync(`${path}-wal`, "r+"));
    // So that things can still be deleted on a full disk. Not every filesystem can do it.
    shim.raw.reserve_space(this.journal.fd, JOURNAL_RESERVE);
  }

  /** `work` must not await. Transactions nest. */
  transaction<T>(work: () => T): T {
    return this.sqlite.transaction(work)();
  }

  /** The database as it is now, whatever is written later. The journal grows until this is disposed. */
  view(): Disposable & { orm: BunSQLiteDatabase } {
    const reader = new Sqlite(this.path, { readonly: true, strict: true });
    // The first read is what fixes the moment.
    reader.run("BEGIN; SELECT count(*) FROM sqlite_schema");
    const end = (): void => {
      reader.run("ROLLBACK");
      reader.close();
    };
    return { orm: drizzle(reader), [Symbol.dispose]: end };
  }

  async sync(): Promise<void> {
    // The kernel forgets the pages that it could not write, and a hole in the journal would void all that follows it.
    if (this.damaged) this.sqlite.run("PRAGMA wal_checkpoint(RESTART)");
    this.damaged = false;
    await this.shim.job("fdatasync", this.journal.fd).catch((error: unknown) => {
      this.damaged = true;
      throw error;
    });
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
