import { allFinished } from "../base/async.ts";
import { AenvError, messageOf } from "../base/errors.ts";
import type { Start } from "../capacity/admission.ts";
import type { Amounts } from "../capacity/quotas.ts";
import { type Drive, type Machine, megabytes, type Snapshot } from "../db/manifest.ts";
import type { Priority } from "../db/project.ts";
import type { SandboxSettings } from "../db/sandbox.ts";
import type { SandboxRecord } from "../db/schema.ts";
import type { Instance } from "../vm/runtime/instance.ts";
import type { VmResources } from "../vm/runtime/pool.ts";
import { placeDrives, type ReadyDrive } from "./drives.ts";
import type { Extension } from "./extension.ts";
import { checkVariables, configuredBy, identityOf } from "./identity.ts";
import type { CoreParts } from "./parts.ts";

export interface LaunchesParts
  extends CoreParts<"events" | "launcher" | "jails" | "mounts" | "admission" | "quotas" | "warmVms" | "history"> {
  extension?: Extension;
}

type Launching = Pick<SandboxRecord, "id" | "templateId" | "settings">;

export interface LaunchOptions extends Pick<Start, "signal" | "existing"> {
  resumes?: boolean;
  /** Besides the snapshot's own. */
  drives?: ReadyDrive[];
}

/** A guest that has answered. Unless `keep` is called, disposing stops it. */
export interface Launched extends AsyncDisposable {
  instance: Instance;
  /** With each volume's access decided, and the snapshot's params for the extension unless it has its own. */
  settings: SandboxSettings;
  keep(): void;
}

/** What a sandbox of this size counts as in its project's quotas. */
export function amountsOf({ cpuCount, memoryMB }: Machine): Amounts {
  return { sandboxes: 1, cpus: cpuCount, memoryMB };
}

/** Starts sandboxes' guests, when their projects and the host have room, and gives each what its settings ask for. */
export class Launches {
  constructor(private readonly parts: LaunchesParts) {}

  async start(snapshot: Snapshot, owner: Launching, options: LaunchOptions): Promise<Launched> {
    const { admission, quotas, mounts, launcher } = this.parts;
    const { resumes, existing, signal, drives: wanted = [] } = options;
    const { manifest } = snapshot;
    const { project } = owner.settings;
    if (!resumes) checkVariables(owner, manifest);
    const images = placeDrives(wanted, manifest.drives);
    const priority = await quotas.priorityOf(project, owner.settings.priority);
    if (!existing) await this.checkNew(owner.settings, priority);
    await using owned = new AsyncDisposableStack();
    owned.use(await quotas.reserve(project, owner.id, amountsOf(manifest)));
    const refused = await mounts.gather(owner);
    owned.use(await admission.admit({ signal, existing, project, priority }));
    const { drives, settings: planned } = owned.use(mounts.plan(owner, manifest, images, refused));
    const settings = { ...planned, extensionParams: planned.extensionParams ?? manifest.extensionParams };
    const guest = owned.use(new AsyncDisposableStack());
    const prepare = (resources: VmResources): Promise<string | undefined> =>
      this.prepare({ ...owner, settings }, resources, { priority, boots: manifest.memory.length === 0, guest });
    const woken = resumes ? await this.wake(owner.id, snapshot, drives) : undefined;
    const instance = guest.use(woken ?? (await launcher.start(snapshot, identityOf(owner, manifest), drives, prepare)));
    if (!woken) await instance.limitDisks(settings);
    instance.guestConfig = configuredBy(settings, instance.guestConfig);
    const parts = owned.move();
    return { instance, settings, keep: () => void guest.move(), [Symbol.asyncDispose]: () => parts.disposeAsync() };
  }

  /** What is never held against a sandbox that exists already. */
  private async checkNew(settings: SandboxSettings, allowed: Priority): Promise<void> {
    const { quotas, history } = this.parts;
    if (settings.priority && settings.priority !== allowed)
      throw new AenvError("forbidden", `The project ${settings.project} may use a priority of at most ${allowed}`);
    if (settings.keepSteps && (!history.enabled || settings.history === false))
      throw new AenvError("invalid", "keepSteps needs the history, which numbers the steps, and that is turned off");
    await quotas.checkStorage(settings.project);
  }

  private async prepare(
    { id, settings }: Launching,
    resources: VmResources,
    { priority, boots, guest }: { priority: Priority; boots: boolean; guest: AsyncDisposableStack },
  ): Promise<string | undefined> {
    const { jails, extension } = this.parts;
    const { egress, networkMBps, extensionParams } = settings;
    await allFinished([
      egress && resources.slot.restrict(egress),
      networkMBps && resources.slot.limit(megabytes(networkMBps)),
      priority !== "normal" && jails.prioritise(resources.id, priority),
    ]);
    // A hook that failed may have done a part of its work.
    guest.defer(() => extension?.stop(id, resources.id));
    return extension?.start(id, resources, boots, extensionParams);
  }

  /** The sandbox's warm VM, running again. Undefined if the snapshot has to be restored. */
  private async wake(id: string, snapshot: Snapshot, added: Drive[]): Promise<Instance | undefined> {
    const { warmVms, launcher, events } = this.parts;
    if (added.length > 0) void warmVms.drop(id);
    const instance = warmVms.take(id, snapshot.id);
    return (
      instance &&
      launcher.wake(instance, snapshot.manifest).catch((error: unknown) => {
        events.announce(id, `is restored, as its VM could not be woken: ${messageOf(error)}`, "warn");
        return undefined;
      })
    );
  }
}
