import { allFinished } from "../base/async.ts";
import { AenvError, kindOf, messageOf } from "../base/errors.ts";
import type { Database } from "../db/database.ts";
import type { Drive, Manifest } from "../db/manifest.ts";
import type { SandboxSettings, VolumeMount } from "../db/sandbox.ts";
import type { SandboxRecord } from "../db/schema.ts";
import { GuestError } from "../vm/guest/errors.ts";
import { type AttachedDrive, freeDevice } from "../vm/runtime/drives.ts";
import type { Instance } from "../vm/runtime/instance.ts";
import type { Volumes } from "./volumes.ts";
import { Writers } from "./writers.ts";

const FREEZE_MS = 5000;

class NotWriter extends AenvError {}

type Owner = Pick<SandboxRecord, "id" | "settings">;

/** What a guest is about to mount. Dispose it once the sandbox's row is stored, or its start has failed. */
export interface MountPlan extends Disposable {
  /** With each mount's access decided. */
  settings: SandboxSettings;
  drives: Drive[];
}

/** The drive on which a sandbox has a volume. */
export function driveOn({ drives }: Instance, volumeId: string, holder: string): AttachedDrive | undefined {
  return drives.all.findLast(({ drive: { volume } }) => volume?.id === volumeId && volume.holder === holder);
}

/** Which sandbox may write to each volume. The first to mount one is its writer until it is deleted, paused or not. */
export class VolumeMounts {
  /** Writers that are starting, and have no row yet, by volume. */
  private readonly claims = new Map<string, string>();
  readonly writers: Writers;

  constructor(
    db: Database,
    readonly volumes: Volumes,
    private readonly events: { announce(sandboxId: string, event: string, level: "warn"): void },
  ) {
    this.writers = new Writers(db);
  }

  writerOf(volumeId: string): string | undefined {
    return this.claims.get(volumeId) ?? this.writers.of(volumeId);
  }

  async deleteVolume(volumeId: string): Promise<void> {
    const volume = this.volumes.get(volumeId);
    const writer = this.writerOf(volumeId);
    if (writer) throw new AenvError("conflict", `The sandbox ${writer} has the volume mounted. Delete it first`);
    await this.volumes.delete(volume);
  }

  /** Brings here the volumes that a sandbox is about to mount. Returns those that have a writer on another host. */
  async gather({ id, settings: { volumeMounts = [] } }: Owner): Promise<string[]> {
    if (volumeMounts.length === 0) return [];
    const { homes } = this.volumes;
    const open = volumeMounts.filter(({ access }) => access === undefined || access === "write");
    const wanted = open.filter(({ readOnly }) => !readOnly).map(({ volumeId }) => volumeId);
    const refused = await homes.claim(wanted, id);
    const read = open.filter(({ readOnly, volumeId }) => readOnly || refused.includes(volumeId));
    await allFinished(read.map(({ volumeId }) => homes.lookUp(volumeId)));
    return refused;
  }

  /** For a sandbox that starts or resumes from `manifest`, and gets the `added` drives too. `gather` says what is `refused`. */
  plan({ id, settings }: Owner, manifest: Manifest, added: Drive[], refused: string[]): MountPlan {
    using held = new DisposableStack();
    const drives = [...added];
    const volumeMounts = settings.volumeMounts?.map((mount): VolumeMount => {
      const isRefused = refused.includes(mount.volumeId);
      if (isRefused && mount.access === "write") return { ...mount, access: "copy" };
      if (this.isMounted(mount, id, manifest)) return mount;
      const volume = this.volumes.find(mount.volumeId);
      // The SDKs would take a 404 to be about the sandbox.
      if (!volume)
        throw new AenvError("invalid", `The volume '${mount.name.slice(0, 255)}' was not found. Create it first`);
      const readOnly = mount.readOnly || isRefused || (this.writerOf(volume.id) ?? id) !== id;
      if (!readOnly) {
        this.claims.set(volume.id, id);
        held.defer(() => void this.claims.delete(volume.id));
      }
      const device = freeDevice([...(manifest.drives ?? []), ...drives]);
      drives.push(this.volumes.driveOf(volume, { device, mountPath: mount.path, readOnly, holder: id }, held));
      return { ...mount, access: readOnly ? "read" : "write" };
    });
    const kept = held.move();
    return { settings: { ...settings, volumeMounts }, drives, [Symbol.dispose]: () => kept.dispose() };
  }

  /**
   * Saves the volumes that a sandbox writes to, before it stops. Its workloads stay frozen until the result is
   * disposed, so that they write nothing more. A guest that cannot flush is no reason to keep it running.
   */
  async saveAll({ id, settings }: Owner, instance: Instance | undefined): Promise<Disposable | undefined> {
    const written = settings.volumeMounts?.filter(({ access }) => access === "write") ?? [];
    if (!instance || written.length === 0) return undefined;
    const refused = await this.volumes.homes.claim(
      written.map(({ volumeId }) => volumeId),
      id,
    );
    using frozen = new DisposableStack();
    frozen.use(await instance.agent.freeze({ sync: false, timeoutMs: FREEZE_MS }).catch(() => undefined));
    for (const { volumeId, name } of written) {
      const attached = driveOn(instance, volumeId, id);
      if (!attached || !this.volumes.find(volumeId)) continue;
      const check = (): void => {
        if (refused.includes(volumeId) || !this.writers.has(volumeId, id))
          throw new NotWriter("conflict", "it has another writer now");
      };
      await this.volumes.save(volumeId, instance.agent, attached, check).catch((error: unknown) => {
        const isFinal = error instanceof GuestError || error instanceof NotWriter;
        if (!isFinal && !["unreachable", "timeout"].includes(kindOf(error))) throw error;
        this.events.announce(id, `left the volume ${name} as it was last saved: ${messageOf(error)}`, "warn");
      });
    }
    return frozen.move();
  }

  /** A writer that fell back to a capture older than the volume mounts it afresh, or it would undo the later saves. */
  private isMounted({ volumeId, access }: VolumeMount, holder: string, { drives = [] }: Manifest): boolean {
    if (access !== "write") return access !== undefined;
    const own = drives.findLast(({ volume }) => volume?.id === volumeId && volume.holder === holder)?.volume;
    return own !== undefined && own.revision >= (this.volumes.find(volumeId)?.revision ?? 0);
  }
}
