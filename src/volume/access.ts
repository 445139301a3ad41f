import { AenvError } from "../base/errors.ts";
import type { GuestFiles } from "../vm/guest/files.ts";
import type { AttachedDrive } from "../vm/runtime/drives.ts";
import type { Instance } from "../vm/runtime/instance.ts";
import { HELPER, type Helpers } from "./helpers.ts";
import { driveOn, type VolumeMounts } from "./mounts.ts";
import type { Volumes } from "./volumes.ts";

/** Each save adds a layer, so a client that polls does not cause one with every read. */
const READ_SAVE_MS = 5000;

export interface RunningSandboxes {
  running: ReadonlyMap<string, Instance>;
  withLock<T>(id: string, work: () => Promise<T>): Promise<T>;
}

/** A volume as some guest has it mounted. */
export interface OpenVolume extends Disposable {
  /** File calls for which the volume is the root. */
  files(): Promise<GuestFiles>;
  /** Makes what was changed durable. */
  save(): Promise<void>;
}

function attachedTo(instance: Instance, id: string, holder: string): AttachedDrive {
  const attached = driveOn(instance, id, holder);
  if (!attached) throw new AenvError("internal", `The guest ${holder} lacks the volume ${id}`);
  return attached;
}

/** Finds the guest through which a volume's content is reached: its writer if that runs, else a helper. */
export class VolumeAccess {
  constructor(
    private readonly volumes: Volumes,
    private readonly mounts: VolumeMounts,
    private readonly helpers: Helpers,
    private readonly supervisor: RunningSandboxes,
  ) {}

  async open(id: string, purpose: "read" | "write"): Promise<OpenVolume> {
    const writer = this.mounts.writerOf(id);
    if (!writer) return this.inHelper(id);
    // The lock comes after a start, pause or deletion that is under way.
    const instance = await this.supervisor.withLock(writer, async () => this.supervisor.running.get(writer));
    if (instance) {
      const open = this.inWriter(id, writer, instance);
      // The read does not depend on it, and the next save makes up for it.
      if (purpose === "read" && this.isDue(id)) await open.save().catch(() => undefined);
      return open;
    }
    if (purpose === "read" || this.mounts.writerOf(id) !== writer) return this.inHelper(id);
    throw new AenvError("conflict", `The paused sandbox ${writer} has the volume mounted. Resume or delete it first`);
  }

  private isDue(id: string): boolean {
    return Date.now() - this.volumes.get(id).savedAt > READ_SAVE_MS;
  }

  private inWriter(id: string, writer: string, instance: Instance): OpenVolume {
    const attached = attachedTo(instance, id, writer);
    const check = (): void => {
      if (!this.mounts.writers.has(id, writer))
        throw new AenvError("conflict", `The sandbox ${writer} lost the volume meanwhile. Try again`);
    };
    return {
      files: () => instance.agent.files(attached.drive),
      save: () => this.supervisor.withLock(writer, () => this.volumes.save(id, instance.agent, attached, check)),
      [Symbol.dispose]: () => undefined,
    };
  }

  private async inHelper(id: string): Promise<OpenVolume> {
    const volume = this.volumes.get(id);
    const helper = await this.helpers.hold(volume);
    const { agent } = helper.instance;
    const attached = attachedTo(helper.instance, id, HELPER);
    const check = (): void => {
      const { token, revision } = this.volumes.get(id);
      if (this.mounts.writerOf(id) || token !== volume.token || revision !== attached.drive.volume?.revision) {
        throw new AenvError("conflict", "A sandbox mounted the volume meanwhile, so nothing was changed. Try again");
      }
      helper.advance();
    };
    return {
      files: () => agent.files(attached.drive),
      save: () => this.volumes.save(id, agent, attached, check),
      [Symbol.dispose]: () => helper[Symbol.dispose](),
    };
  }
}
