/** What a node makes of its volumes when it has a new lease. Others may have taken them meanwhile. */
import { allFinished, Semaphore, withDeadline } from "../base/async.ts";
import { Prefix } from "../storage/sync/objects.ts";
import { templateOf } from "../volume/volumes.ts";
import { type HomeValue, Key } from "./layout.ts";
import type { ClusterParts } from "./parts.ts";

const AT_ONCE = 32;
const STORE_MS = 3000;

type Parts = ClusterParts<"mounts" | "sandboxes" | "records" | "events" | "syncState" | "storeSync" | "log">;

/** Leaves a sandbox with a private copy of a volume that it wrote to. It takes no lock, as the guest may be frozen. */
export function demote({ records, events }: Parts["node"], sandboxId: string, volumeId: string): void {
  const record = records.find(sandboxId);
  const mount = record?.settings.volumeMounts?.find((each) => each.volumeId === volumeId && each.access === "write");
  if (!record || !mount) return;
  const volumeMounts = record.settings.volumeMounts?.map((each) =>
    each === mount ? { ...each, access: "copy" as const } : each,
  );
  records.apply(record, { type: "configure", settings: { ...record.settings, volumeMounts } });
  events.announce(
    sandboxId,
    `has a private copy of the volume ${mount.name} now, which went to another writer`,
    "warn",
  );
}

/** Gives up the volumes that were taken, and returns those on which etcd and this node still agree. */
export async function reviewHomes(parts: Parts): Promise<Map<string, HomeValue>> {
  const { etcd, node, self } = parts;
  const { mounts } = node;
  const { notes } = mounts.volumes;
  const kept = new Map<string, HomeValue>();
  const patience = Date.now() + STORE_MS;

  async function review(id: string, term: string): Promise<void> {
    const { value: home } = await etcd.get<HomeValue>(Key.volumes + id);
    const agreed = home?.node === self && home.term === term;
    const unstored = mounts.volumes.unstored(id);
    if (unstored.length === 0 && !mounts.writerOf(id)) return;
    const look = async (): Promise<boolean> => {
      const note = await notes.read(id);
      if (note) return note.node !== self || home?.replaces === note.term;
      // Whoever took it has given it up again. Saves that are only here still count if it left the store as it was.
      if (unstored.length === 0 || home) return true;
      return (await Promise.all(unstored.map((key) => notes.hasChanged(key)))).includes(true);
    };
    // Unless it was restored, an etcd that agrees is right. So a store that is down keeps only doubtful nodes frozen.
    const wasTaken = agreed
      ? Date.now() < patience && (await withDeadline(look(), STORE_MS, "The store").catch(() => false))
      : await withDeadline(look(), STORE_MS, "The store");
    if (wasTaken) await giveUp(parts, id);
    else if (agreed) kept.set(id, home);
  }

  const limit = new Semaphore(AT_ONCE);
  await allFinished([...notes.own()].map(([id, term]) => limit.run(() => review(id, term))));
  return kept;
}

/** The store's keys of volumes whose last saves were made without a home: by 0.1.0, or before this server was a node. */
export function homelessSaves({ node }: Parts): string[] {
  const { volumes } = node.mounts;
  const own = volumes.notes.own();
  const pending = node.syncState.pending(Prefix.tags).map(({ key }) => key);
  return pending.filter((key) => {
    const id = volumes.idAt(key);
    return id !== undefined && !own.has(id);
  });
}

async function giveUp({ node }: Parts, id: string): Promise<void> {
  const { mounts } = node;
  const writer = mounts.writerOf(id);
  if (writer) demote(node, writer, id);
  for (const key of mounts.volumes.unstored(id)) {
    await withDeadline(
      node.storeSync.locks.run(key, async () => mounts.volumes.markOutdated(key)),
      STORE_MS,
      "An upload",
    );
    node.log.warn(`Dropped the saves of the volume ${id} that were not stored, since another node has taken it`);
    void node.storeSync.puller.pullTags(templateOf(id)).catch(() => undefined);
  }
  mounts.volumes.notes.forget(id);
}
