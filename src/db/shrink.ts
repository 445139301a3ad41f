/** Gives the pages that deleted rows leave back to the filesystem. */
import type { Database as Sqlite } from "bun:sqlite";
import { statfsSync, statSync } from "node:fs";
import type { Journal } from "./journal.ts";

const INCREMENTAL = 2;
const LOOK_MS = 5000;
const REST_MS = 50;
/** Each step moves at most 1 MiB. */
const STEP_PAGES = 256;
/** Free pages within this share of the file, or within 4 MiB, are about to be used again. */
const SLACK = 0.1;
const SLACK_PAGES = 1000;
/** Moving pages takes room in the journal first. */
const ROOM_BYTES: number = 64 << 20;

function pragma(sqlite: Sqlite, name: string): number {
  return sqlite.query(`PRAGMA ${name}`).values()[0]?.[0] as number;
}

function freeBytes(path: string): number {
  const { bavail, bsize } = statfsSync(path);
  return bavail * bsize;
}

/** A database of 0.1.0 must be written afresh once, which takes room for two copies. Without that, a later start does it. */
export function makeShrinkable(sqlite: Sqlite, path: string): void {
  if (pragma(sqlite, "auto_vacuum") === INCREMENTAL || freeBytes(path) < 2 * statSync(path).size + ROOM_BYTES) return;
  try {
    sqlite.run("VACUUM; PRAGMA wal_checkpoint(TRUNCATE)");
  } catch {
    // It is all or nothing, and the database works as it was.
  }
}

/** One step. False if none was due. The file gets shorter when the journal is next copied into it. */
function shrink(sqlite: Sqlite, path: string): boolean {
  const slack = Math.max(SLACK_PAGES, SLACK * pragma(sqlite, "page_count"));
  if (pragma(sqlite, "auto_vacuum") !== INCREMENTAL || pragma(sqlite, "freelist_count") <= slack) return false;
  if (freeBytes(path) < ROOM_BYTES) return false;
  // It frees a page for each row that is read.
  sqlite.query(`PRAGMA incremental_vacuum(${STEP_PAGES})`).values();
  return true;
}

export function keepSmall(sqlite: Sqlite, path: string, journal: Journal): Disposable {
  let stopped = false;
  const round = async (): Promise<void> => {
    let steps = 0;
    for (; !stopped && shrink(sqlite, path); steps++) await Bun.sleep(REST_MS);
    if (steps > 0) await journal.emptyNow();
  };
  // A disk that is full or failing shows in the next commit.
  const run = (): unknown => round().then(rest, rest);
  const rest = (): unknown => stopped || timer.refresh();
  const timer = setTimeout(run, LOOK_MS).unref();
  return {
    [Symbol.dispose](): void {
      stopped = true;
      clearTimeout(timer);
    },
  };
}
