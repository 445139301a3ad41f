import { and, asc, desc, eq, gt, lte, max } from "drizzle-orm";
import { LRUCache } from "lru-cache";
import { messageOf } from "../base/errors.ts";
import { exitOf } from "../base/exit.ts";
import type { Logger } from "../base/log.ts";
import type { Database } from "../db/database.ts";
import type { Cursor, Entry, HistoryRow, Lineage, ResultEntry } from "../db/history.ts";
import { placeholders } from "../db/prepare.ts";
import { history, type SandboxRecord } from "../db/schema.ts";
import type { Profiles } from "./profiles.ts";

/** What a row takes besides its entry, with its indexes. */
const ROW_BYTES = 256;
const CACHED_CURSORS = 20_000;
const STEP = 32;
const START: Cursor = { seq: 0, step: 0, bytes: 0, open: [] };

/** The rows of one sandbox, after `from` and up to `to`, that are a part of a history. */
export interface Segment {
  sandboxId: string;
  from: number;
  to: number;
}

export function sizeOf({ entry, cursor }: Pick<HistoryRow, "entry" | "cursor">): number {
  return ROW_BYTES + Buffer.byteLength(JSON.stringify([entry, cursor.open]));
}

/** Each sandbox's ordered record. A fork refers to its parent's rows, and does not copy them. */
export class History {
  /** The position of the newest row. */
  end: number;
  private readonly cursors = new LRUCache<string, { cursor?: Cursor }>({ max: CACHED_CURSORS });
  private readonly insert: { run(values: typeof history.$inferSelect): unknown };
  private failing = false;

  constructor(
    private readonly db: Database,
    private readonly profiles: Profiles,
    private readonly log: Logger,
    readonly enabled: boolean,
  ) {
    this.end =
      db.orm
        .select({ end: max(history.position) })
        .from(history)
        .get()?.end ?? 0;
    this.insert = db.orm.insert(history).values(placeholders(history)).onConflictDoNothing().prepare();
  }

  /** Gives a sandbox that is here now its profile, and unless it is turned off, a history. */
  open(record: SandboxRecord, lineage?: Lineage): void {
    const kept = this.enabled && record.settings.history !== false;
    const cursor = kept ? { ...(lineage?.cursor ?? START), bytes: 0 } : undefined;
    this.profiles.open(record, cursor, kept ? lineage?.parentId : null, lineage?.cursor.step);
    this.cursors.delete(record.id);
  }

  /** Undefined if none is kept. */
  cursor(id: string): Cursor | undefined {
    if (!this.enabled) return undefined;
    const known = this.cursors.get(id) ?? { cursor: this.load(id) };
    this.cursors.set(id, known);
    return known.cursor;
  }

  /** A history that cannot be written, on a full disk say, fails nothing else. */
  append(id: string, entry: Entry, change: Partial<Cursor> = {}, resultOf: number | null = null): void {
    const before = this.cursor(id);
    if (!before) return;
    const bytes = sizeOf({ entry, cursor: before });
    const exitCode = exitOf((entry.type === "result" && entry.ending) || {}) ?? before.exitCode;
    const cursor = { ...before, ...change, exitCode, seq: before.seq + 1, bytes: before.bytes + bytes };
    this.cursors.set(id, { cursor });
    try {
      this.write(id, { origin: id, time: Date.now(), resultOf, entry, cursor }, bytes);
      this.failing = false;
    } catch (error) {
      if (!this.failing) this.log.warn(`Cannot write sandboxes' history: ${messageOf(error)}`);
      this.failing = true;
    }
  }

  /** Oldest first. The last is the sandbox's own. */
  segments(id: string, upTo: number = Number.MAX_SAFE_INTEGER): Segment[] {
    const segments: Segment[] = [];
    for (let [profile, to] = [this.profiles.find(id), upTo]; profile?.cursor; ) {
      segments.push({ sandboxId: profile.id, from: profile.parentSeq, to });
      to = Math.min(to, profile.parentSeq);
      profile = profile.parentId ? this.profiles.find(profile.parentId) : undefined;
    }
    return segments.reverse();
  }

  /** In order, a few at a time. */
  *rows(segments: Segment[], afterSeq: number): Generator<HistoryRow[]> {
    const { sandboxId, seq, origin, time, resultOf, entry, cursor } = history;
    for (const segment of segments) {
      for (let after = Math.max(afterSeq, segment.from); after < segment.to; ) {
        const rest = and(eq(sandboxId, segment.sandboxId), gt(seq, after), lte(seq, segment.to));
        const rows = this.db.orm
          .select({ origin, time, resultOf, entry, cursor })
          .from(history)
          .where(rest)
          .orderBy(seq)
          .limit(STEP)
          .all();
        if (rows.length > 0) yield rows;
        after = rows[STEP - 1]?.cursor.seq ?? segment.to;
      }
    }
  }

  /** What came of the command in this row, in order, up to its end. */
  *results(segments: Segment[], { cursor }: HistoryRow): Generator<{ time: number; entry: ResultEntry }> {
    for (const { sandboxId, from, to } of segments.filter((segment) => segment.to > cursor.seq)) {
      const own = and(eq(history.sandboxId, sandboxId), eq(history.resultOf, cursor.step));
      const rows = this.db.orm.select().from(history).where(own).orderBy(asc(history.position)).all();
      for (const { time, entry } of rows.filter(({ seq }) => seq > from && seq <= to)) {
        if (entry.type === "result") yield { time, entry };
        if (entry.type === "result" && entry.ending) return;
      }
    }
  }

  /** Makes these rows, which another host wrote, all of a sandbox's history. */
  replace(id: string, rows: HistoryRow[]): void {
    const last = rows.at(-1);
    if (!last || !this.cursor(id)) return;
    this.db.transaction(() => {
      this.db.orm.delete(history).where(eq(history.sandboxId, id)).run();
      for (const row of rows) this.write(id, row, sizeOf(row));
      this.profiles.update(id, { cursor: START, parentId: null, parentSeq: 0, storedSeq: last.cursor.seq });
    });
    this.cursors.delete(id);
  }

  /** Keeps the rows of a sandbox on another host, for its forks on this one. */
  adopt(parent: Parameters<Profiles["open"]>[0], rows: HistoryRow[]): void {
    if (!this.enabled) return;
    this.db.transaction(() => {
      const known = this.profiles.find(parent.id);
      if (known && known.endedAt === null) return;
      this.profiles.open(parent, START);
      this.profiles.update(parent.id, { endedAt: Date.now(), elsewhere: true, cursor: known?.cursor ?? START });
      for (const row of rows) this.write(parent.id, row, sizeOf(row));
    });
    this.cursors.delete(parent.id);
  }

  private write(sandboxId: string, row: HistoryRow, bytes: number): void {
    this.insert.run({ ...row, sandboxId, seq: row.cursor.seq, position: this.end + bytes });
    this.end += bytes;
  }

  private load(id: string): Cursor | undefined {
    const first = this.profiles.find(id)?.cursor;
    if (!first) return undefined;
    const own = this.db.orm.select({ cursor: history.cursor }).from(history).where(eq(history.sandboxId, id));
    return own.orderBy(desc(history.seq)).limit(1).get()?.cursor ?? first;
  }
}
