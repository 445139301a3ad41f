import { hostname } from "node:os";
import { eq, gt, sql } from "drizzle-orm";
import type { BunSQLiteDatabase } from "drizzle-orm/bun-sqlite";
import { derivedId, sha256 } from "../../base/ids.ts";
import { apiKeys, directories, mirrored, outbox, sandboxes, snapshots, tags, templates } from "../../db/schema.ts";
import { currentVersion } from "../../db/version.ts";
import { BASE_TEMPLATE, isTemplate } from "../../storage/catalog/templates.ts";
import { Prefix, packSnapshot, tagKey } from "../../storage/sync/objects.ts";
import { BORROWED } from "../../storage/sync/state.ts";
import type { NamedKey } from "../keys/named-keys.ts";
import { type Entry, labelOf } from "./entries.ts";
import { BACKUP_VERSION, type Header, packBackup, packFrame } from "./file.ts";
import type { RestoreParts } from "./reviver.ts";

/** The event loop is held for this many rows at a time. */
const STEP = 32;

function* tagPages(orm: BunSQLiteDatabase): Generator<Entry[]> {
  const position = sql<number>`${tags}.rowid`;
  for (let after: number | undefined = 0; after !== undefined; ) {
    const joined = orm
      .select({ position, tag: tags, template: templates, snapshot: snapshots })
      .from(tags)
      .innerJoin(templates, eq(templates.id, tags.templateId))
      .innerJoin(snapshots, eq(snapshots.id, tags.snapshotId));
    const rows: ReturnType<typeof joined.all> = joined.where(gt(position, after)).orderBy(position).limit(STEP).all();
    after = rows.at(-1)?.position;
    yield rows
      // Each host makes the built-in template for itself.
      .filter((row) => row.template.name !== BASE_TEMPLATE || row.snapshot.manifest.image?.reference !== "builtin")
      // And any variant that it needs.
      .flatMap(({ tag: { tag, createdAt }, template, snapshot }): Entry[] =>
        isTemplate(template) ? [{ type: "tag", template, tag, createdAt, snapshot: packSnapshot(snapshot) }] : [],
      );
  }
}

function* sandboxPages(orm: BunSQLiteDatabase): Generator<Entry[]> {
  for (let after: string | undefined = ""; after !== undefined; ) {
    const joined = orm
      .select({ record: sandboxes, snapshot: snapshots })
      .from(sandboxes)
      .innerJoin(snapshots, eq(snapshots.id, sandboxes.snapshotId));
    const rest = joined.where(gt(sandboxes.id, after)).orderBy(sandboxes.id);
    const rows: ReturnType<typeof joined.all> = rest.limit(STEP).all();
    after = rows.at(-1)?.record.id;
    yield rows.map(({ record, snapshot }) => ({
      type: "sandbox",
      record,
      snapshot: record.captured ? packSnapshot(snapshot) : undefined,
    }));
  }
}

/** The server's own key goes in as a named one, so no key can be read out of a backup. */
function* pages(orm: BunSQLiteDatabase, host: string, serverKey: string): Generator<Entry[]> {
  const hash = sha256(serverKey).toString("hex");
  const own: NamedKey = {
    id: derivedId(hash),
    name: `server-${host}`,
    hash,
    prefix: "",
    project: null,
    createdAt: Date.now(),
  };
  yield [own, ...orm.select().from(apiKeys).all()].map((key) => ({ type: "key", key }));
  const settings = orm.select().from(directories).all();
  yield settings.map(({ kind, name, value }) => ({ type: kind === "projects" ? "project" : "webhook", name, value }));
  yield* tagPages(orm);
  yield* sandboxPages(orm);
}

function isStored(orm: BunSQLiteDatabase, key: string): boolean {
  const version = orm.select().from(mirrored).where(eq(mirrored.key, key)).get()?.version ?? BORROWED;
  return version !== BORROWED && !orm.select().from(outbox).where(eq(outbox.key, key)).get();
}

export interface BackupParts extends Pick<RestoreParts, "db" | "syncState" | "objects"> {
  config: { homePath: string };
  home: { path: string };
}

/** The state as of one moment, while the server goes on changing it. */
export async function takeBackup(
  { db, syncState, objects, config, home }: BackupParts,
  serverKey: string,
): Promise<Blob> {
  const store = objects.store.url;
  using view = db.view();
  const header: Header = {
    version: BACKUP_VERSION,
    schema: currentVersion(),
    createdAt: new Date().toISOString(),
    host: syncState.hostId,
    hostname: hostname(),
    store,
    storeInHome: [home.path, config.homePath].some((path) => store.startsWith(`${path}/`)),
    counts: { template: 0, snapshot: 0, volume: 0, sandbox: 0, key: 0, project: 0, webhook: 0 },
    running: 0,
    unstored: [],
  };
  const tally = (entry: Entry): void => {
    const label = labelOf(entry);
    header.counts[label.kind]++;
    if (entry.type === "sandbox" && entry.record.run) header.running++;
    else if ((entry.type === "tag" || entry.type === "sandbox") && entry.snapshot) {
      const key = entry.type === "tag" ? tagKey(entry.template.id, entry.tag) : Prefix.sandboxes + entry.record.id;
      if (!isStored(view.orm, key)) header.unstored.push({ ...label, snapshotID: entry.snapshot.id });
    }
  };
  const frames: Buffer[] = [];
  for (const entries of pages(view.orm, syncState.hostId, serverKey)) {
    for (const entry of entries) tally(entry);
    frames.push(await packFrame(entries));
  }
  return await packBackup(header, frames);
}
