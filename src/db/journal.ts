import { Database as Sqlite } from "bun:sqlite";
import { openSync, statfsSync } from "node:fs";
import { Descriptor, type Shim } from "../../native-ffi/shim/shim.ts";
import { Semaphore } from "../base/async.ts";
import { AenvError } from "../base/errors.ts";
import { Copier } from "./copier.ts";
import { currentVersion } from "./version.ts";

export const BUSY_MS = 5000;
/** It is emptied when it has this many pages, 4 MiB. */
const DUE_PAGES = 1000;
/** Writers that never leave a gap are made to wait when it has this many, 64 MiB. */
export const MAX_PAGES = 16_000;
const LOOK_MS = 250;
const RETRY_MS = 2000;
/** So that things can still be deleted on a full disk. */
const RESERVE_BYTES: number = 16 << 20;
/** With less free space than this, the reserve is not let go of even for a moment. */
const ROOMY_BYTES: number = 256 << 20;

/** A connection that sees the database as it is now. Until it is disposed, the journal keeps all that comes later. */
export function openReader(path: string): Disposable & { reader: Sqlite } {
  const reader = new Sqlite(path, { readonly: true, strict: true });
  // The first read is what fixes the moment.
  reader.run("BEGIN; SELECT count(*) FROM sqlite_schema");
  const end = (): void => {
    reader.run("ROLLBACK");
    reader.close();
  };
  return { reader, [Symbol.dispose]: end };
}

/**
 * SQLite's write-ahead log, made durable and kept short off the event loop. Left to itself, SQLite would do the second
 * inside a commit, with three fsyncs. The event loop waits for the disk only at `MAX_PAGES`, or on a full or failing one.
 */
export class Journal implements Disposable {
  private readonly file: Descriptor;
  private readonly lock = new Semaphore(1);
  private timer: Timer;
  private damaged = false;
  private closed = false;

  constructor(
    private readonly shim: Shim,
    private readonly sqlite: Sqlite,
    private readonly path: string,
  ) {
    sqlite.run("PRAGMA wal_autocheckpoint = 0");
    this.file = new Descriptor(openSync(`${path}-wal`, "r+"));
    this.reserve();
    this.timer = this.lookIn(LOOK_MS);
  }

  async sync(): Promise<void> {
    if (this.damaged) await this.lock.run(() => this.repair());
    await this.flush();
  }

  /** However short it is. */
  async emptyNow(): Promise<void> {
    await this.lock.run(async () => this.closed || this.empty(MAX_PAGES));
  }

  [Symbol.dispose](): void {
    this.closed = true;
    clearTimeout(this.timer);
    this.file[Symbol.dispose]();
  }

  private lookIn(ms: number): Timer {
    const look = async (): Promise<boolean> => this.progress().pages < DUE_PAGES || (await this.empty(MAX_PAGES));
    return setTimeout(async () => {
      // Nothing is lost by a failure: the journal keeps it, and a disk that is full shows in the next commit.
      const done = await this.lock.run(look).catch(() => false);
      if (!this.closed) this.timer = this.lookIn(done ? LOOK_MS : RETRY_MS);
    }, ms).unref();
  }

  private async flush(): Promise<void> {
    await this.shim.job("fdatasync", this.file.fd).catch((error: unknown) => {
      this.damaged = true;
      throw error;
    });
  }

  /** The kernel forgets the pages that it could not write, and a hole in the journal would void all that follows it. */
  private async repair(): Promise<void> {
    if (!this.damaged) return;
    if (!(await this.empty(0)))
      throw new AenvError("unavailable", "The database cannot get over a disk error while it is being read. Try again");
    this.damaged = false;
  }

  /** Copies until it has caught up with the writers. False if a reader is in the way. */
  private async empty(maxPages: number): Promise<boolean> {
    const { bavail, bsize } = statfsSync(this.path);
    const roomy = bavail * bsize >= ROOMY_BYTES;
    let now = this.progress();
    using copier = now.copied < now.pages ? new Copier(this.path) : undefined;
    while (copier && now.copied < now.pages) {
      const before = now;
      {
        // Or a commit could start the journal again by itself, with an fsync.
        using _ = openReader(this.path);
        await copier.copy();
      }
      if (this.closed) return false;
      now = this.progress();
      if (now.copied < before.pages) return false;
      if (now.copied < now.pages && (!roomy || now.pages > maxPages)) {
        if (!this.checkpoint("RESTART")) return false;
        break;
      }
    }
    return roomy ? this.truncate() : this.checkpoint("RESTART");
  }

  /**
   * For when all is copied. Before SQLite writes over an old journal it fsyncs the new header, since a crash must not
   * leave a part of the old one valid. A file that was cut to nothing has no such part, so that fsync can come later.
   */
  private truncate(): boolean {
    this.sqlite.run("PRAGMA synchronous = OFF");
    try {
      if (!this.checkpoint("TRUNCATE")) return false;
      this.reserve();
      // Any commit writes the header.
      this.sqlite.run(`PRAGMA user_version = ${currentVersion()}`);
    } finally {
      this.sqlite.run("PRAGMA synchronous = NORMAL");
    }
    this.flush().catch(() => undefined);
    return true;
  }

  /** Waits for no reader. False if one is in the way. */
  private checkpoint(mode: "RESTART" | "TRUNCATE"): boolean {
    this.sqlite.run("PRAGMA busy_timeout = 0");
    try {
      return this.sqlite.query<{ busy: number }, []>(`PRAGMA wal_checkpoint(${mode})`).get()?.busy === 0;
    } finally {
      this.sqlite.run(`PRAGMA busy_timeout = ${BUSY_MS}`);
    }
  }

  private progress(): { pages: number; copied: number } {
    const [, pages, copied] = this.sqlite.query("PRAGMA wal_checkpoint(NOOP)").values()[0] as [number, number, number];
    return { pages, copied };
  }

  /** Not every filesystem can do it. */
  private reserve(): void {
    this.shim.raw.reserve_space(this.file.fd, RESERVE_BYTES);
  }
}
