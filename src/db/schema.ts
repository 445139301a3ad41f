/** After a change here, run `bun run generate:migration`. A released migration is never edited. */
import { sql } from "drizzle-orm";
import { customType, index, integer, primaryKey, sqliteTable, text, uniqueIndex } from "drizzle-orm/sqlite-core";
import type { Cursor, Entry } from "./history.ts";
import type { Manifest } from "./manifest.ts";
import type { Parent, RunRecord, SandboxSettings } from "./sandbox.ts";

const ZSTD_MAGIC = 0xfd2fb528;

/** Rows of 0.1.0 are plain, and no VMM's state starts as zstd does. */
const compressed = customType<{ data: Buffer; driverData: Uint8Array }>({
  dataType: () => "blob",
  toDriver: (bytes) => Bun.zstdCompressSync(bytes, { level: 1 }),
  fromDriver(stored) {
    const bytes = Buffer.from(stored.buffer, stored.byteOffset, stored.length);
    return bytes.length >= 4 && bytes.readUInt32LE() === ZSTD_MAGIC ? Bun.zstdDecompressSync(bytes) : bytes;
  },
});

/** Every capture: of a template, a user's snapshot, a fork or a pause. */
export const snapshots = sqliteTable("snapshots", {
  id: text().primaryKey(),
  manifest: text({ mode: "json" }).$type<Manifest>().notNull(),
  /** The VMM's CPU and device state. */
  state: compressed().notNull(),
  createdAt: integer("created_at").notNull(),
});

/** The layers in each snapshot's manifest, so that unused ones can be found. */
export const snapshotLayers = sqliteTable(
  "snapshot_layers",
  {
    snapshotId: text("snapshot_id")
      .notNull()
      .references(() => snapshots.id, { onDelete: "cascade" }),
    layerId: text("layer_id").notNull(),
  },
  (table) => [primaryKey({ columns: [table.snapshotId, table.layerId] }), index("layer_users").on(table.layerId)],
);

/** The disk stack that converting an image layer gave. It goes when its top layer does, and keeps nothing alive. */
export const derivations = sqliteTable(
  "derivations",
  {
    key: text().primaryKey(),
    layers: text({ mode: "json" }).$type<string[]>().notNull(),
    topLayerId: text("top_layer_id").notNull(),
  },
  (table) => [index("derivations_by_layer").on(table.topLayerId)],
);

/** What users start sandboxes from: built templates, and snapshots that they took. The two share their names. */
export const templates = sqliteTable(
  "templates",
  {
    id: text().primaryKey(),
    /** For "variant", see src/storage/catalog/variant-tags.ts. */
    kind: text({ enum: ["template", "snapshot", "volume", "variant"] }).notNull(),
    /** A project's is qualified: see project.ts. */
    name: text().unique(),
    project: text(),
    /** The name of the API key that last published it. */
    key: text(),
    /** For a snapshot, the sandbox that it was taken from. */
    sandboxId: text("sandbox_id"),
    public: integer({ mode: "boolean" }).notNull().default(false),
    createdAt: integer("created_at").notNull(),
    updatedAt: integer("updated_at").notNull(),
  },
  (table) => [
    index("templates_by_age").on(table.kind, table.createdAt, table.id),
    index("templates_by_sandbox").on(table.sandboxId),
    index("templates_by_project")
      .on(table.project, table.kind, table.createdAt, table.id)
      .where(sql`${table.project} IS NOT NULL`),
    index("templates_shared").on(table.createdAt, table.id).where(sql`${table.public} = 1`),
  ],
);

export const tags = sqliteTable(
  "tags",
  {
    templateId: text("template_id")
      .notNull()
      .references(() => templates.id, { onDelete: "cascade" }),
    tag: text().notNull(),
    snapshotId: text("snapshot_id")
      .notNull()
      .references(() => snapshots.id),
    createdAt: integer("created_at").notNull(),
  },
  (table) => [primaryKey({ columns: [table.templateId, table.tag] }), index("tags_by_snapshot").on(table.snapshotId)],
);

export const sandboxes = sqliteTable(
  "sandboxes",
  {
    id: text().primaryKey(),
    templateId: text("template_id").notNull(),
    alias: text(),
    /** Its last capture if it is `captured`, else the snapshot that it started from. */
    snapshotId: text("snapshot_id")
      .notNull()
      .references(() => snapshots.id),
    captured: integer({ mode: "boolean" }).notNull(),
    /** Null while it is paused. */
    run: text({ mode: "json" }).$type<RunRecord>(),
    /** It is paused, but nobody asked for that. */
    dormant: integer({ mode: "boolean" }).notNull().default(false),
    parent: text({ mode: "json" }).$type<Parent>(),
    /** Why its last run ended, if nobody asked for that. */
    interruption: text(),
    settings: text({ mode: "json" }).$type<SandboxSettings>().notNull(),
    accessToken: text("access_token").notNull(),
    trafficToken: text("traffic_token").notNull(),
    startedAt: integer("started_at").notNull(),
    endAt: integer("end_at").notNull(),
  },
  (table) => [
    index("sandboxes_by_age").on(table.startedAt, table.id),
    index("sandboxes_by_token").on(table.accessToken),
    index("sandboxes_by_snapshot").on(table.snapshotId),
  ],
);

/** src/sandbox/state.ts says which state a row is in, and alone changes that. */
export type SandboxRecord = typeof sandboxes.$inferSelect;

export const events = sqliteTable(
  "events",
  {
    id: integer().primaryKey(),
    sandboxId: text("sandbox_id").notNull(),
    time: integer().notNull(),
    level: text({ enum: ["info", "warn", "error"] }).notNull(),
    message: text().notNull(),
    /** The name of the API key that caused it. */
    key: text(),
  },
  (table) => [index("events_by_sandbox").on(table.sandboxId)],
);

/** What is remembered of each sandbox that has been here, for its history, events and usage. */
export const profiles = sqliteTable(
  "profiles",
  {
    id: text().primaryKey(),
    project: text(),
    key: text(),
    templateId: text("template_id").notNull(),
    createdAt: integer("created_at").notNull(),
    /** When it was deleted, or left this host. */
    endedAt: integer("ended_at"),
    /** Another host has it now, and answers for it. */
    elsewhere: integer({ mode: "boolean" }).notNull().default(false),
    /** Its history's cursor before the first of its own rows that is still here. Null if it has no history. */
    cursor: text({ mode: "json" }).$type<Cursor>(),
    /** The rows up to `parentSeq` are this sandbox's. */
    parentId: text("parent_id"),
    parentSeq: integer("parent_seq").notNull().default(0),
    /** The store has the rows up to this one. */
    storedSeq: integer("stored_seq").notNull().default(0),
    metadata: text({ mode: "json" }).$type<Record<string, string>>().notNull(),
    alias: text(),
    /** What it was started or forked from, and of a fork, after which of its parent's steps. */
    origin: text({ mode: "json" }).$type<Partial<Parent> & { step?: number }>(),
  },
  (table) => [
    index("profiles_by_parent").on(table.parentId).where(sql`${table.parentId} IS NOT NULL`),
    index("profiles_with_history").on(table.endedAt, table.id).where(sql`${table.cursor} IS NOT NULL`),
    index("profiles_without_history").on(table.endedAt).where(sql`${table.cursor} IS NULL`),
    index("profiles_by_project").on(table.project, table.id).where(sql`${table.project} IS NOT NULL`),
  ],
);

export type Profile = typeof profiles.$inferSelect;

/** Rows are only added, and removed from the oldest on. */
export const history = sqliteTable(
  "history",
  {
    /** The size of all rows so far, with this one, so that the table's size is a subtraction. */
    position: integer().primaryKey(),
    sandboxId: text("sandbox_id").notNull(),
    seq: integer().notNull(),
    origin: text().notNull(),
    time: integer().notNull(),
    resultOf: integer("result_of"),
    cursor: text({ mode: "json" }).$type<Cursor>().notNull(),
    entry: text({ mode: "json" }).$type<Entry>().notNull(),
  },
  (table) => [
    uniqueIndex("history_in_order").on(table.sandboxId, table.seq),
    index("history_results").on(table.sandboxId, table.resultOf).where(sql`${table.resultOf} IS NOT NULL`),
  ],
);

/** The captures that were taken after a sandbox's commands. */
export const stepCaptures = sqliteTable(
  "step_captures",
  {
    sandboxId: text("sandbox_id").notNull(),
    step: integer().notNull(),
    snapshotId: text("snapshot_id")
      .notNull()
      .references(() => snapshots.id),
    /** Of its history, at that moment. */
    cursor: text({ mode: "json" }).$type<Cursor>().notNull(),
  },
  (table) => [primaryKey({ columns: [table.sandboxId, table.step] }), index("steps_by_snapshot").on(table.snapshotId)],
);

/** What each sandbox used on this host in each hour. */
export const usage = sqliteTable(
  "usage",
  {
    sandboxId: text("sandbox_id").notNull(),
    /** When it began. */
    hour: integer().notNull(),
    runningMs: integer("running_ms").notNull(),
    cpuMs: integer("cpu_ms").notNull(),
    /** Its configured memory in MiB, times `runningMs`. */
    memoryMbMs: integer("memory_mb_ms").notNull(),
    /** The last reading, which the next is counted from: its time, its run, and all the CPU time of that run's VMM. */
    readAt: integer("read_at").notNull(),
    runId: text("run_id").notNull(),
    runCpuMs: integer("run_cpu_ms").notNull(),
  },
  (table) => [primaryKey({ columns: [table.sandboxId, table.hour] })],
);

export const lifecycleEvents = sqliteTable(
  "lifecycle_events",
  {
    seq: integer().primaryKey({ autoIncrement: true }),
    id: text().notNull(),
    time: integer().notNull(),
    type: text({ enum: ["created", "updated", "paused", "resumed", "checkpointed", "killed"] }).notNull(),
    sandboxId: text("sandbox_id").notNull(),
    project: text(),
    key: text(),
    /** The snapshot that it runs on or was paused as. */
    snapshotId: text("snapshot_id").notNull(),
    runId: text("run_id"),
    reason: text(),
  },
  (table) => [
    index("lifecycle_by_sandbox").on(table.sandboxId),
    index("lifecycle_by_project").on(table.project).where(sql`${table.project} IS NOT NULL`),
  ],
);

/** The events that webhooks have yet to accept. */
export const deliveries = sqliteTable(
  "deliveries",
  {
    webhookId: text("webhook_id").notNull(),
    eventSeq: integer("event_seq").notNull(),
    attempts: integer().notNull(),
    dueAt: integer("due_at").notNull(),
  },
  (table) => [
    primaryKey({ columns: [table.webhookId, table.eventSeq] }),
    index("deliveries_due").on(table.webhookId, table.dueAt),
  ],
);

/** See directory.ts. */
export const directories = sqliteTable(
  "directories",
  {
    kind: text({ enum: ["projects", "webhooks"] }).notNull(),
    name: text().notNull(),
    value: text({ mode: "json" }).notNull(),
  },
  (table) => [primaryKey({ columns: [table.kind, table.name] })],
);

/** Keys of the store that differ from this host's state. Triggers fill it: see src/storage/sync/state.ts. */
export const outbox = sqliteTable("outbox", {
  key: text().primaryKey(),
  /** Rises with each change, so that one made during an upload is not taken for done. */
  revision: integer().notNull(),
});

/** Keys of the store that this host has written or read, with the version that it saw. */
export const mirrored = sqliteTable("mirrored", { key: text().primaryKey(), version: text().notNull() });

/** What a host remembers of itself. */
export const facts = sqliteTable("facts", { name: text().primaryKey(), value: text().notNull() });

/** Named API keys. The keys themselves are kept nowhere. */
export const apiKeys = sqliteTable("api_keys", {
  id: text().primaryKey(),
  name: text().notNull().unique(),
  /** The key's SHA-256, in hex. A key has 256 random bits, so a slow hash would add nothing. */
  hash: text().notNull(),
  /** The key's first characters, by which its holder can tell it. */
  prefix: text().notNull(),
  /** Without one, the key sees everything. */
  project: text(),
  createdAt: integer("created_at").notNull(),
});
