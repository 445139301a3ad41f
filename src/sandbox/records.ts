import { and, eq, gte, isNotNull, isNull, sql } from "drizzle-orm";
import type { Snapshots } from "../catalog/snapshots.ts";
import type { Database } from "../db/database.ts";
import { type Page, type PageRequest, Pager } from "../db/page.ts";
import { sandboxes } from "../db/schema.ts";
import type { SandboxRecord } from "./record.ts";

export interface SandboxFilter {
  state?: "running" | "paused";
  metadata?: Record<string, string>;
  templateId?: string;
  startedAfter?: number;
}

/** The table of sandboxes. */
export class SandboxRecords {
  private readonly byId: { get(values: { id: string }): SandboxRecord | undefined };

  constructor(
    private readonly db: Database,
    private readonly snapshots: Snapshots,
  ) {
    this.byId = db.orm
      .select()
      .from(sandboxes)
      .where(eq(sandboxes.id, sql.placeholder("id")))
      .prepare();
  }

  find(id: string): SandboxRecord | undefined {
    return this.byId.get({ id });
  }

  insert(record: SandboxRecord): void {
    this.db.orm.insert(sandboxes).values(record).run();
  }

  update(record: SandboxRecord, change: Partial<SandboxRecord>): SandboxRecord {
    this.db.orm.update(sandboxes).set(change).where(eq(sandboxes.id, record.id)).run();
    // Not before the caller's transaction has ended.
    if (change.snapshotId) queueMicrotask(() => this.snapshots.collect([record.snapshotId]));
    return { ...record, ...change };
  }

  delete(record: SandboxRecord): void {
    this.db.orm.delete(sandboxes).where(eq(sandboxes.id, record.id)).run();
    this.snapshots.collect([record.snapshotId]);
  }

  running(): SandboxRecord[] {
    return this.db.orm.select().from(sandboxes).where(isNotNull(sandboxes.run)).all();
  }

  list(filter: SandboxFilter, request: PageRequest): Page<SandboxRecord> {
    const pager = new Pager(request, sandboxes.startedAt, sandboxes.id);
    const pairs = sql`json_each(${sandboxes.settings}, '$.metadata')`;
    const wanted = sql`SELECT key, value FROM json_each(${JSON.stringify(filter.metadata ?? {})})`;
    const matching = and(
      filter.state && (filter.state === "running" ? isNotNull : isNull)(sandboxes.run),
      filter.metadata && sql`NOT EXISTS (${wanted} EXCEPT SELECT key, value FROM ${pairs})`,
      filter.templateId === undefined ? undefined : eq(sandboxes.templateId, filter.templateId),
      filter.startedAfter === undefined ? undefined : gte(sandboxes.startedAt, filter.startedAfter),
      pager.after,
    );
    const rows = this.db.orm
      .select()
      .from(sandboxes)
      .where(matching)
      .orderBy(...pager.order)
      .limit(pager.limit)
      .all();
    return pager.page(rows, (row) => [row.startedAt, row.id]);
  }
}
