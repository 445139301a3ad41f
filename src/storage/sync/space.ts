/** What uses the space, on this host and in the store. */
import { stat } from "node:fs/promises";
import { eq } from "drizzle-orm";
import { sandboxes, snapshotLayers, stepCaptures, tags, templates } from "../../db/schema.ts";
import type { CacheUsage } from "../block/daemon/protocol.ts";
import { isDriveId } from "../catalog/drive-tags.ts";
import { buildIdOf } from "../catalog/variant-tags.ts";
import { Prefix } from "./objects.ts";
import type { SyncParts } from "./parts.ts";

const MAX_USERS = 100;
/** Of the store's layers, so that an answer takes seconds. */
const MAX_LISTED = 100_000;

export interface SpaceUser {
  kind: string;
  name: string;
  /** Of all its layers: as compressed if they are stored, else as they are on the local disk. */
  bytes: number;
  /** Of the layers that it shares with nothing else, which deleting it would free. */
  ownBytes: number;
}

export interface Space {
  /** Not in the store yet, so never evicted. Running sandboxes' writes are among it. */
  localBytes: number;
  cache: CacheUsage;
  /** How guests get their disks, and how much of those the host holds in memory. */
  disks: { export: string; cachedBytes: number };
  store: { url: string; bytes: number; deletingBytes: number };
  /** The largest, by what they alone use. */
  users: SpaceUser[];
  /** The store has more than was looked at. */
  partial?: true;
}

/** Each tag's and sandbox's layers, by "kind name". A build's variants count as its tags'. */
async function layersByUser({ db, blockExports, records }: SyncParts): Promise<Map<string, Set<string>>> {
  const users = new Map<string, Set<string>>();
  const add = (user: string, id: string): unknown => users.getOrInsertComputed(user, () => new Set()).add(id);
  const { layerId, snapshotId } = snapshotLayers;
  const tagged = db.orm
    .select({ kind: templates.kind, id: templates.id, name: templates.name, tag: tags.tag, snapshotId, layerId })
    .from(tags)
    .innerJoin(templates, eq(templates.id, tags.templateId))
    .innerJoin(snapshotLayers, eq(snapshotId, tags.snapshotId));
  for (const rows of Map.groupBy(tagged.all(), (row) => buildIdOf(row.id) ?? row.snapshotId).values()) {
    const named = rows.filter(({ kind }) => kind !== "variant");
    for (const user of new Set(named.map(({ kind, id, name, tag }) => `${kind} ${name ?? id}:${tag}`)))
      for (const row of rows) add(user, row.layerId);
    for (const row of rows) if (isDriveId(row.id)) add(`drive ${row.name}`, row.layerId);
  }
  const owned = db.orm.select({ id: sandboxes.id, layerId }).from(sandboxes);
  for (const row of owned.innerJoin(snapshotLayers, eq(snapshotId, sandboxes.snapshotId)).all())
    add(`sandbox ${row.id}`, row.layerId);
  const steps = db.orm.selectDistinct({ id: stepCaptures.sandboxId, layerId }).from(stepCaptures);
  for (const row of steps.innerJoin(snapshotLayers, eq(snapshotId, stepCaptures.snapshotId)).all())
    add(`sandbox ${row.id}`, row.layerId);
  const exports = await blockExports.list();
  for (const { id, run } of records.running())
    for (const file of exports.get(run?.disk ?? "") ?? []) add(`sandbox ${id}`, file);
  return users;
}

/** `whole` says whether this host holds all of the catalog just now. */
export async function measureSpace(parts: SyncParts, whole: boolean): Promise<Space> {
  const { objects, layers, blockExports } = parts;
  const sizes = new Map<string, number>();
  const total = (ids: Iterable<string>): number => [...ids].reduce((sum, id) => sum + (sizes.get(id) ?? 0), 0);
  for await (const { name, size } of objects.list(Prefix.layers)) if (sizes.set(name, size).size >= MAX_LISTED) break;
  const partial = !whole || sizes.size >= MAX_LISTED || undefined;
  const doomed = (await Array.fromAsync(objects.list(Prefix.doomed))).map(({ name }) => name);
  const store = {
    url: objects.store.url,
    bytes: total(sizes.keys()),
    deletingBytes: total(doomed.filter((id) => !layers.isListed(id))),
  };

  const local = await layers.folder.list();
  for (const id of local)
    sizes.set(id, ((await stat(layers.folder.path(id)).catch(() => undefined))?.blocks ?? 0) * 512);

  const byUser = await layersByUser(parts);
  const sharers = new Map<string, number>();
  for (const ids of byUser.values()) for (const id of ids) sharers.set(id, (sharers.get(id) ?? 0) + 1);
  const users = [...byUser].map(([user, ids]) => {
    const [kind = "", name = ""] = user.split(" ");
    return { kind, name, bytes: total(ids), ownBytes: total([...ids].filter((id) => sharers.get(id) === 1)) };
  });
  users.sort((a, b) => b.ownBytes - a.ownBytes);
  const { blockExport, diskCacheBytes } = await blockExports.daemon.call("status", {});
  return {
    disks: { export: blockExport, cachedBytes: diskCacheBytes },
    localBytes: total(local),
    cache: await blockExports.daemon.call("cache", {}),
    store,
    users: users.slice(0, MAX_USERS),
    partial,
  };
}
