import { EventEmitter } from "node:events";
import { and, between, count, eq, gte, inArray, isNotNull, isNull, type SQL, sql } from "drizzle-orm";
import { AenvError } from "../base/errors.ts";
import { secretsMatch } from "../base/ids.ts";
import type { Database } from "../db/database.ts";
import type { Lineage } from "../db/history.ts";
import { type PageRequest, Pager, pageToken } from "../db/page.ts";
import { hasPairs } from "../db/pairs.ts";
import { startsWith } from "../db/prefix.ts";
import { type SandboxRecord, sandboxes, stepCaptures } from "../db/schema.ts";
import type { Snapshots } from "../storage/catalog/snapshots.ts";
import type { Coordinator } from "./coordinator.ts";
import { type Change, checkTransition, columnsAfter, type Transition } from "./state.ts";

const TOKEN_PREFIX = 16;
/** A step of a scan ends with the row that takes its settings past this size. */
const STEP_BYTES: number = 512 << 10;

export interface SandboxFilter {
  state?: "running" | "paused";
  metadata?: Record<string, string>;
  templateId?: string;
  startedAfter?: number;
  idPrefix?: string;
  ids?: string[];
  project?: string;
}

/** Why a sandbox is no longer here. Unless it has `moved`, it is gone for good. */
export type Departure = "request" | "timeout" | "lost" | "moved";

/** A transition that has been committed. */
export interface Changed {
  transition: Transition;
  before?: SandboxRecord;
  after?: SandboxRecord;
  /** For a delete, a `Departure`. */
  reason?: string;
  /** For the create of a fork. */
  lineage?: Lineage;
}

/** The table of sandboxes. Every write is a transition of state.ts. A listener must not throw. */
export class SandboxRecords extends EventEmitter<{ change: [Changed] }> {
  private readonly byId: { get(values: { id: string }): SandboxRecord | undefined };

  constructor(
    private readonly db: Database,
    private readonly snapshots: Snapshots,
    private readonly coordinator: Pick<Coordinator, "release">,
  ) {
    super();
    this.byId = db.orm
      .select()
      .from(sandboxes)
      .where(eq(sandboxes.id, sql.placeholder("id")))
      .prepare();
  }

  find(id: string): SandboxRecord | undefined {
    return this.byId.get({ id });
  }

  /** The caller has its claim. */
  insert(transition: "create" | "recover", record: SandboxRecord, lineage?: Lineage): void {
    checkTransition(transition, this.find(record.id), record);
    this.db.orm.insert(sandboxes).values(record).run();
    this.tell({ transition, after: record, lineage });
  }

  apply(record: SandboxRecord, change: Change): SandboxRecord {
    const columns = columnsAfter(record, change, Date.now());
    const after = { ...record, ...columns };
    checkTransition(change.type, record, after);
    const { id } = sandboxes;
    const updated = this.db.orm.update(sandboxes).set(columns).where(eq(id, record.id)).returning({ id }).get();
    // A cluster takes a sandbox away without waiting for its lock.
    if (!updated) throw new AenvError("not_found", "it has left this node");
    // Not before the caller's transaction has ended.
    if (columns.snapshotId) queueMicrotask(() => this.snapshots.collect([record.snapshotId]));
    this.tell({
      transition: change.type,
      before: record,
      after,
      reason: "reason" in change ? change.reason : undefined,
    });
    return after;
  }

  delete(record: SandboxRecord, reason: Departure = "request"): void {
    const { db } = this;
    checkTransition("delete", record);
    const steps = db.transaction(() => {
      db.orm.delete(sandboxes).where(eq(sandboxes.id, record.id)).run();
      const own = db.orm.delete(stepCaptures).where(eq(stepCaptures.sandboxId, record.id));
      return own.returning({ id: stepCaptures.snapshotId }).all();
    });
    this.snapshots.collect([record.snapshotId, ...steps.map(({ id }) => id)]);
    this.coordinator.release(record.id);
    this.tell({ transition: "delete", before: record, reason });
  }

  count(): number {
    return this.db.orm.select({ count: count() }).from(sandboxes).get()?.count ?? 0;
  }

  ids(): string[] {
    return this.db.orm
      .select({ id: sandboxes.id })
      .from(sandboxes)
      .all()
      .map(({ id }) => id);
  }

  running(): SandboxRecord[] {
    return this.db.orm.select().from(sandboxes).where(isNotNull(sandboxes.run)).all();
  }

  dormant(): Pick<SandboxRecord, "id" | "endAt">[] {
    const { id, endAt, dormant } = sandboxes;
    return this.db.orm.select({ id, endAt }).from(sandboxes).where(eq(dormant, true)).all();
  }

  /** Those that the last server paused as it stopped. */
  parked(): SandboxRecord[] {
    return this.db.orm.select().from(sandboxes).where(sql`${sandboxes.settings} ->> 'remainingMs' IS NOT NULL`).all();
  }

  /** The index sees only the start of the token, so its timing gives away nothing of the rest. */
  idByToken(token: string): string | undefined {
    const { id, accessToken } = sandboxes;
    const start = token.slice(0, TOKEN_PREFIX);
    const alike = start.length === TOKEN_PREFIX ? between(accessToken, start, `${start}~`) : sql`0`;
    const candidates = this.db.orm.select({ id, accessToken }).from(sandboxes).where(alike).all();
    return candidates.find((candidate) => secretsMatch(token, candidate.accessToken))?.id;
  }

  /**
   * Newest first, unless `from` says otherwise. Each step looks at a bounded number of rows and bytes, and gives those
   * that match, which may be none. Let the event loop turn between steps. `from.limit` only sizes the first.
   */
  *scan(filter: SandboxFilter, from: PageRequest = {}): Generator<SandboxRecord[]> {
    const { id, startedAt, settings } = sandboxes;
    const rows = sql`${sandboxes}.rowid`;
    for (let { nextToken, limit } = from; ; limit = undefined) {
      const pager = new Pager({ order: from.order, nextToken, limit }, startedAt, id);
      // The index has the first three, and the length is in the row's head, so no settings are read.
      const heads = this.db.orm
        .select({ rows, startedAt, id, bytes: sql`octet_length(${settings})` })
        .from(sandboxes)
        .where(and(pager.after, startsWith(id, filter.idPrefix), filter.ids && inArray(id, filter.ids)))
        .orderBy(...pager.order)
        .limit(pager.limit)
        .values() as [row: number, startedAt: number, id: string, bytes: number][];
      let room = STEP_BYTES;
      const step = heads.filter(([, , , bytes]) => {
        room -= bytes;
        return room + bytes > 0;
      });
      const last = step.at(-1);
      if (!last) return;
      const within = sql`${rows} IN (SELECT value FROM json_each(${JSON.stringify(step.map(([row]) => row))}))`;
      const found = this.db.orm
        .select()
        .from(sandboxes)
        .where(and(within, matching(filter)))
        .all();
      const byId = new Map(found.map((record) => [record.id, record]));
      yield step.flatMap(([, , each]) => byId.get(each) ?? []);
      if (step.length === heads.length && heads.length < pager.limit) return;
      nextToken = pageToken(last[1], last[2]);
    }
  }

  private tell(changed: Changed): void {
    this.db.afterCommit(() => this.emit("change", changed));
  }
}

export function anyRunning({ orm }: Database): boolean {
  return orm.select({ id: sandboxes.id }).from(sandboxes).where(isNotNull(sandboxes.run)).get() !== undefined;
}

function matching(filter: SandboxFilter): SQL | undefined {
  return and(
    filter.state && (filter.state === "running" ? isNotNull : isNull)(sandboxes.run),
    filter.metadata && hasPairs(sql`json_each(${sandboxes.settings}, '$.metadata')`, filter.metadata),
    filter.project === undefined ? undefined : sql`${sandboxes.settings} ->> 'project' = ${filter.project}`,
    filter.templateId === undefined ? undefined : eq(sandboxes.templateId, filter.templateId),
    filter.startedAfter === undefined ? undefined : gte(sandboxes.startedAt, filter.startedAfter),
  );
}
