import { readFileSync } from "node:fs";
import { setImmediate } from "node:timers/promises";
import { and, desc, eq, gte, inArray, lt, type SQL, sql } from "drizzle-orm";
import type { SQLiteColumn } from "drizzle-orm/sqlite-core";
import type { Database } from "../db/database.ts";
import { placeholders } from "../db/prepare.ts";
import type { Owner } from "../db/project.ts";
import { usage } from "../db/schema.ts";
import type { StoredBytes } from "../storage/sync/stored-bytes.ts";
import type { ProfileFilter, Profiles } from "./profiles.ts";

const HOUR_MS = 3_600_000;
/** In /proc/PID/stat: where user and system time are after the name, and their unit. */
const Stat = { user: 11, system: 12, tickMs: 10 } as const;

type Row = typeof usage.$inferSelect;

/** One run of a sandbox's guest. */
export interface Run {
  id: string;
  pid: number;
  memoryMB: number;
}

export interface UsageQuery extends ProfileFilter {
  /** "project", "key", "hour", or "metadata." and a key of that. */
  by: string;
  /** Both are rounded out to whole hours. */
  since?: number;
  until?: number;
  /** Whether to count templates, snapshots and volumes, which every node of a cluster has. */
  catalog: boolean;
}

export interface UsageTotals {
  /** The project, key or value. Empty for what has none. */
  group: string;
  sandboxes: number;
  cpuSeconds: number;
  memoryGiBSeconds: number;
  sandboxHours: number;
  storedBytes: number;
}

export function addUp(
  totals: Map<string, UsageTotals>,
  { group, ...amounts }: Partial<UsageTotals> & { group: string },
): void {
  const nothing = { group, sandboxes: 0, cpuSeconds: 0, memoryGiBSeconds: 0, sandboxHours: 0, storedBytes: 0 };
  const total = totals.getOrInsert(group, nothing);
  for (const [name, amount] of Object.entries(amounts)) total[name as keyof typeof amounts] += amount;
}

/** Zero for a process that has gone. */
function cpuMsOf(pid: number): number {
  try {
    const stat = readFileSync(`/proc/${pid}/stat`, "latin1");
    const fields = stat.slice(stat.lastIndexOf(")") + 2).split(" ");
    return (Number(fields[Stat.user]) + Number(fields[Stat.system])) * Stat.tickMs;
  } catch {
    return 0;
  }
}

/** What sandboxes have used, by the hour. */
export class Usage {
  private readonly last: { get(values: { id: string }): Row | undefined };
  private readonly add: { run(values: Row): unknown };

  constructor(
    private readonly db: Database,
    private readonly profiles: Profiles,
    private readonly stored: Pick<StoredBytes, "charges">,
  ) {
    const own = eq(usage.sandboxId, sql.placeholder("id"));
    this.last = db.orm.select().from(usage).where(own).orderBy(desc(usage.hour)).limit(1).prepare();
    const given = ({ name }: SQLiteColumn): SQL => sql.raw(`excluded.${name}`);
    const plus = (column: SQLiteColumn): SQL => sql`${column} + ${given(column)}`;
    const sums = { runningMs: plus(usage.runningMs), cpuMs: plus(usage.cpuMs), memoryMbMs: plus(usage.memoryMbMs) };
    const reading = { readAt: given(usage.readAt), runId: given(usage.runId), runCpuMs: given(usage.runCpuMs) };
    this.add = db.orm
      .insert(usage)
      .values(placeholders(usage))
      .onConflictDoUpdate({ target: [usage.sandboxId, usage.hour], set: { ...sums, ...reading } })
      .prepare();
  }

  /** A run begins, or goes on after a warm pause. */
  begin(sandboxId: string, runId: string, now: number = Date.now()): void {
    const last = this.last.get({ id: sandboxId });
    const reading = { readAt: now, runId, runCpuMs: last?.runId === runId ? last.runCpuMs : 0 };
    this.add.run({ sandboxId, hour: now - (now % HOUR_MS), runningMs: 0, cpuMs: 0, memoryMbMs: 0, ...reading });
  }

  /** Counts what a run has used since its last reading, which an earlier server may have taken. */
  read(sandboxId: string, run: Run, now: number = Date.now()): void {
    const found = this.last.get({ id: sandboxId });
    const total = cpuMsOf(run.pid);
    // One that a server of 0.1.0 started has none.
    const last = found?.runId === run.id ? found : { readAt: now, runCpuMs: total };
    const [runningMs, runCpuMs] = [Math.max(now - last.readAt, 0), Math.max(total, last.runCpuMs)];
    const used = { runningMs, cpuMs: runCpuMs - last.runCpuMs, memoryMbMs: runningMs * run.memoryMB };
    this.add.run({ sandboxId, hour: now - (now % HOUR_MS), ...used, readAt: now, runId: run.id, runCpuMs });
  }

  /** This host's part. Other requests are served meanwhile. */
  async report({
    by,
    since = 0,
    until = Number.MAX_SAFE_INTEGER,
    catalog,
    ...filter
  }: UsageQuery): Promise<UsageTotals[]> {
    const totals = new Map<string, UsageTotals>();
    const groupOf = (
      owner: Partial<Record<keyof Owner, string | null>>,
      metadata: Record<string, string> = {},
    ): string => {
      const key = by.slice("metadata.".length);
      return (by === "project" || by === "key" ? owner[by] : Object.hasOwn(metadata, key) && metadata[key]) || "";
    };
    const present = new Map<string, string>();
    const sum = (column: SQLiteColumn): SQL<number> => sql`total(${column})`;
    const sums = {
      id: usage.sandboxId,
      hour: usage.hour,
      running: sum(usage.runningMs),
      cpu: sum(usage.cpuMs),
      memory: sum(usage.memoryMbMs),
    };
    for (const batch of this.profiles.scan(filter)) {
      const byId = new Map(
        batch.map((profile) => [profile.id, { ...profile, group: groupOf(profile, profile.metadata) }]),
      );
      const wanted = and(
        inArray(usage.sandboxId, [...byId.keys()]),
        gte(usage.hour, since - (since % HOUR_MS)),
        lt(usage.hour, until),
      );
      for (const { id, hour, running, cpu, memory } of this.db.orm
        .select(sums)
        .from(usage)
        .where(wanted)
        .groupBy(usage.sandboxId, ...(by === "hour" ? [usage.hour] : []))
        .all()) {
        const used = {
          cpuSeconds: cpu / 1000,
          memoryGiBSeconds: memory / 1024 / 1000,
          sandboxHours: running / HOUR_MS,
        };
        if (by === "hour") addUp(totals, { group: new Date(hour).toISOString(), ...used, sandboxes: 1 });
        else addUp(totals, { group: byId.get(id)?.group ?? "", ...used });
      }
      for (const { id, group, createdAt, endedAt, elsewhere } of by === "hour" ? [] : byId.values()) {
        if (!elsewhere && createdAt < until && (endedAt ?? since) >= since) addUp(totals, { group, sandboxes: 1 });
        if (endedAt === null) present.set(id, group);
      }
      await setImmediate();
    }
    for await (const { sandboxId, bytes, ...owner } of by === "hour" ? [] : this.stored.charges(filter.project)) {
      const counts = catalog && !filter.metadata && (!filter.key || filter.key === owner.key);
      const group = sandboxId ? present.get(sandboxId) : counts ? groupOf(owner) : undefined;
      if (group !== undefined && bytes > 0) addUp(totals, { group, storedBytes: bytes });
    }
    return [...totals.values()].sort((a, b) => a.group.localeCompare(b.group));
  }
}
