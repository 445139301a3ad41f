import { KeyedLock } from "../base/async.ts";
import { AenvError } from "../base/errors.ts";
import { derivedId, randomId, randomToken } from "../base/ids.ts";
import { type Drive, MANIFEST_VERSION, type Manifest, megabytes, type VmmIdentity } from "../db/manifest.ts";
import { canSee, type Owner, qualify } from "../db/project.ts";
import { DEFAULT_TAG } from "../storage/catalog/names.ts";
import { type Tag, type Template, templateIdOf } from "../storage/catalog/templates.ts";
import { makeFilesystem } from "../storage/image/mkfs.ts";
import { type Objects, Prefix, parseTagKey } from "../storage/sync/objects.ts";
import type { SyncState } from "../storage/sync/state.ts";
import type { StoreSync } from "../storage/sync/sync.ts";
import type { DiskCache } from "../template/disk-cache.ts";
import type { Agent } from "../vm/guest/agent.ts";
import type { AttachedDrive } from "../vm/runtime/drives.ts";
import type { RuntimeParts } from "../vm/runtime/parts.ts";
import { SPARE_DISK_MB } from "../vm/vmm/vmm.ts";
import { HomeNotes } from "./home-notes.ts";
import { allHere, type Homes } from "./homes.ts";

/** The folder of a volume's disk that users see, which leaves out lost+found. */
const CONTENT_FOLDER = "files";

export interface Volume {
  id: string;
  name: string;
  /** Grants access to its content. */
  token: string;
  /** Counts its saves. */
  revision: number;
  /** Counts the times that it was taken from a lost node. A save by 0.1.0 leaves it out. */
  epoch?: number;
}

export interface StoredVolume extends Volume {
  project: string | null;
  tag: string;
  snapshotId: string;
  layers: string[];
  savedAt: number;
}

type VolumeManifest = Manifest & { volume: Volume };

export interface VolumesParts extends RuntimeParts<"db" | "snapshots" | "templates" | "layers"> {
  objects: Objects;
  syncState: SyncState;
  storeSync: Pick<StoreSync, "lookUp" | "listing">;
  diskCache: DiskCache;
  vmm: VmmIdentity;
}

export function volumeIdOf(name: string, project: string | undefined): string {
  // A mount's name is any text, and must not reach into a project by spelling out a qualified one.
  return derivedId(qualify(project, `volume ${name.trim().toLowerCase()}`));
}

/** No template or snapshot can have a dot in its name. */
export function catalogName(id: string): string {
  return `volume.${id}`;
}

/** A volume's ID in the catalog. */
export function templateOf(id: string): string {
  return templateIdOf(catalogName(id));
}

/** Of a volume that has several tags, the one that holds. */
function later(a: StoredVolume, b: StoredVolume): StoredVolume {
  const byEpoch = a.epoch === undefined || b.epoch === undefined ? 0 : a.epoch - b.epoch;
  return (byEpoch || a.revision - b.revision || (a.epoch ?? -1) - (b.epoch ?? -1)) > 0 ? a : b;
}

/** The saved state of volumes. Each is a disk-only snapshot under a name in the catalog, and is stored like any other. */
export class Volumes {
  /** A server that joins a cluster replaces it. */
  homes: Homes = allHere((id) => this.parts.storeSync.lookUp(catalogName(id)));
  readonly notes: HomeNotes;
  private readonly saving = new KeyedLock();

  constructor(private readonly parts: VolumesParts) {
    this.notes = new HomeNotes(parts);
  }

  find(id: string): StoredVolume | undefined {
    const row = this.parts.templates.find(catalogName(id));
    return row && this.read(row);
  }

  /** For a caller of `project`, if any. */
  get(id: string, project?: string): StoredVolume {
    const volume = this.find(id);
    if (volume && canSee(project, volume.project)) return volume;
    throw new AenvError("not_found", `The volume '${id.slice(0, 80)}' was not found. List volumes, or create it`);
  }

  /** The volume that a key of the store stands for, if any. */
  idAt(key: string): string | undefined {
    const row = this.parts.templates.row(parseTagKey(key).templateId);
    return row?.kind === "volume" ? row.name?.slice(catalogName("").length) : undefined;
  }

  /** The store's keys that lack this host's changes to a volume. */
  unstored(id: string): string[] {
    return this.parts.syncState.pending(`${Prefix.tags}${templateOf(id)}/`).map(({ key }) => key);
  }

  /** Moves a volume to a new tag. A lost node may have an upload under way, which then replaces only the former one. */
  beginEpoch(id: string): void {
    const volume = this.find(id);
    if (!volume) return;
    const { name, token, revision, layers } = volume;
    const epoch = (volume.epoch ?? 0) + 1;
    this.publish({ id, name, token, revision, epoch }, layers, `epoch-${epoch}-${randomId()}`);
  }

  /** The tag that holds must be stored first. */
  async dropFormerTags(id: string): Promise<void> {
    const { templates } = this.parts;
    const row = templates.find(catalogName(id));
    const current = row && this.read(row).tag;
    const former = templates.tags(templateOf(id)).filter(({ tag }) => tag !== current);
    if (row && former.length > 0)
      await templates.untag(
        row,
        former.map(({ tag }) => tag),
      );
  }

  /** What this host has under a key of the store is not to be uploaded, and the next look at the store replaces it. */
  markOutdated(key: string): void {
    this.parts.syncState.markSynced(key, "outdated");
  }

  /** For work that rewrites manifests. A copy of a volume that is not at home may be old, so it must not be uploaded. */
  sparingCopies(rewrite: () => void): void {
    const { db, syncState } = this.parts;
    db.transaction(() => {
      const before = new Set(syncState.pending(Prefix.tags).map(({ key }) => key));
      rewrite();
      for (const { key } of syncState.pending(Prefix.tags)) {
        const id = before.has(key) ? undefined : this.idAt(key);
        if (id && !this.homes.isHere(id)) this.markOutdated(key);
      }
    });
  }

  /** Newest first. Unless it is `complete`, the store may have more. */
  async all(project?: string): Promise<{ items: StoredVolume[]; complete: boolean }> {
    const all = { items: [] as StoredVolume[], complete: true };
    for await (const { items, complete } of this.parts.storeSync.listing.pages("volume", { project })) {
      all.items.push(...items.map(({ template }) => this.read(template)));
      all.complete &&= complete;
    }
    return all;
  }

  async create(name: string, owner: Owner): Promise<Volume> {
    using pins = new DisposableStack();
    const bytes = megabytes(SPARE_DISK_MB);
    const stacks = this.parts.diskCache.stacks(pins);
    const layers = await stacks.derive(`empty volume ${bytes}`, [], bytes, (path) => makeFilesystem(path, bytes));
    const volume = { id: volumeIdOf(name, owner.project), name, token: randomToken(), revision: 0, epoch: 0 };
    if (this.find(volume.id))
      throw new AenvError("conflict", `The volume '${name}' exists already. Choose another name`);
    this.checkHome(volume.id);
    this.publish(volume, layers, DEFAULT_TAG, owner);
    await this.parts.db.sync();
    return volume;
  }

  async delete({ id }: Volume): Promise<void> {
    this.checkHome(id);
    await this.parts.templates.delete(this.parts.templates.get(catalogName(id)));
  }

  /** The saved state as a drive of the guest `holder`. Its layers are kept until `pins` is disposed. */
  driveOf(
    { id, revision, layers, snapshotId }: StoredVolume,
    place: Pick<Drive, "device" | "mountPath" | "readOnly"> & { holder: string },
    pins: DisposableStack,
  ): Drive {
    const { holder, ...mount } = place;
    pins.use(this.parts.snapshots.pin(snapshotId));
    const volume = { id, revision, holder };
    return { ...mount, subPath: CONTENT_FOLDER, sizeMB: SPARE_DISK_MB, layers, sharedLayers: 1, volume };
  }

  /** Makes what a guest has on a drive the volume's state, durably. `check` may refuse that at the last moment. */
  save(id: string, agent: Agent, { drive, disk }: AttachedDrive, check?: () => void): Promise<void> {
    return this.saving.run(id, async () => {
      using pins = new DisposableStack();
      let layers: string[];
      {
        using disks = await agent.disks();
        await using _still = await disks.quiesce(drive);
        layers = await disk.seal();
        pins.use(this.parts.layers.pin(layers));
      }
      await disk.persist();
      check?.();
      this.checkHome(id);
      const { name, token, tag, epoch = 0, revision: before } = this.get(id);
      const revision = Math.max(before, drive.volume?.revision ?? 0) + 1;
      this.publish({ id, name, token, revision, epoch }, layers, tag);
      drive.volume &&= { ...drive.volume, revision };
      await this.parts.db.sync();
    });
  }

  private checkHome(id: string): void {
    if (!this.homes.isHere(id))
      throw new AenvError("conflict", "The volume went to another node meanwhile, so nothing was changed. Try again");
  }

  private read({ id, project, updatedAt: savedAt }: Template): StoredVolume {
    const { snapshots, templates } = this.parts;
    const stateAt = ({ tag, snapshotId }: Tag): StoredVolume => {
      const { volume, disk } = snapshots.manifest(snapshotId) as VolumeManifest;
      return { ...volume, project, tag, snapshotId, layers: disk, savedAt };
    };
    return templates.tags(id).map(stateAt).reduce(later);
  }

  private publish(volume: Volume, disk: string[], tag: string, owner?: Owner): void {
    const { db, snapshots, templates, vmm } = this.parts;
    const noGuest = { cpuCount: 0, memoryMB: 0, memory: [], agentProtocol: 0, defaults: { user: "root", env: {} } };
    const stack = { disk, diskSizeMB: SPARE_DISK_MB, sharedLayers: 1 };
    const manifest: VolumeManifest = { ...noGuest, ...stack, version: MANIFEST_VERSION, vmm, volume };
    const snapshotId = Bun.randomUUIDv7();
    db.transaction(() => {
      snapshots.add({ id: snapshotId, manifest, state: Buffer.alloc(0), createdAt: Date.now() });
      templates.publish({ kind: "volume", name: catalogName(volume.id), owner, tags: [tag], snapshotId });
    });
  }
}
