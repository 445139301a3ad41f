import { mkdirSync, rmSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import type { Child } from "../../native-ffi/shim/child.ts";
import { allFinished } from "../base/async.ts";
import { AenvError } from "../base/errors.ts";
import { randomId } from "../base/ids.ts";
import type { Storage } from "../block/storage.ts";
import { type Blueprint, type Drive, type Manifest, megabytes, type Snapshot } from "../catalog/manifest.ts";
import type { Snapshots } from "../catalog/snapshots.ts";
import type { Identity } from "../guest/agent.ts";
import type { Network } from "../network/network.ts";
import { startOrKill } from "../vmm/failure.ts";
import { type BootFiles, diskFile, type Vmm, type VmSite, whyIncompatible } from "../vmm/vmm.ts";
import { Drives } from "./drives.ts";
import { Instance, type InstanceParts } from "./instance.ts";
import type { RunRecord } from "./record.ts";

const BOOT_MS = 180_000;

export interface LauncherParts {
  vmm: Vmm;
  bootFiles: BootFiles;
  storage: Storage;
  network: Network;
  snapshots: Snapshots;
  /** Holds a folder for each run, on tmpfs. */
  runs: string;
}

/** Starts guests. Whatever a failed start had acquired is released. */
export class Launcher {
  constructor(private readonly parts: LauncherParts) {}

  get vmm(): Vmm {
    return this.parts.vmm;
  }

  /** Restores a snapshot, or boots one that has no memory. The `added` drives go on spare devices. */
  async start(snapshot: Snapshot, identity: Identity, added: Drive[] = []): Promise<Instance> {
    const { id, manifest } = snapshot;
    if (manifest.memory.length > 0) return this.restore(snapshot, identity, added);
    using _ = this.parts.snapshots.pin(id);
    return await this.boot(manifest, manifest.disk, identity, [...(manifest.drives ?? []), ...added]);
  }

  /** Continues a snapshot, on its memory mapped privately and under a new top disk layer. */
  async restore({ id, manifest, state }: Snapshot, identity: Identity, added: Drive[] = []): Promise<Instance> {
    const { vmm, storage, snapshots } = this.parts;
    const problem = whyIncompatible(manifest.vmm, vmm.identity);
    if (problem) throw new AenvError("conflict", `This host cannot restore the snapshot: ${problem}`);

    await using owned = new AsyncDisposableStack();
    owned.use(snapshots.pin(id));
    const [memory, { site, run, ...devices }] = await allFinished([
      storage.exportMemory(id, manifest.memory, megabytes(manifest.memoryMB)).then((file) => owned.use(file)),
      this.prepare(
        manifest,
        { layers: manifest.disk, further: [...(manifest.drives ?? []), ...added], boots: false },
        owned,
      ),
    ]);
    const vm = owned.use(await vmm.restore(site, manifest, memory.path, state));
    const parts = { ...devices, run: { ...run, originId: id }, vm, identity, blueprint: manifest };
    return await this.greet(
      new Instance({ ...parts, memory: manifest.memory, owned: owned.move() }),
      added,
      ({ agent }) => agent.adopt(identity, true),
    );
  }

  /** Starts the kernel on a disk stack. */
  async boot(
    wanted: Omit<Blueprint, "agentProtocol">,
    layers: string[],
    identity: Identity,
    drives: Drive[] = [],
  ): Promise<Instance> {
    const blueprint = { sharedLayers: layers.length, ...wanted, agentProtocol: 0 };
    await using owned = new AsyncDisposableStack();
    const { site, ...devices } = await this.prepare(blueprint, { layers, further: drives, boots: true }, owned);
    const vm = owned.use(await this.vmm.boot(site, blueprint, this.parts.bootFiles));
    const parts = { ...devices, vm, identity, blueprint, memory: [] };
    return await this.greet(new Instance({ ...parts, owned: owned.move() }), drives, async ({ agent }) => {
      blueprint.agentProtocol = await agent.hello(BOOT_MS);
      await agent.adopt(identity, false);
    });
  }

  /** Takes over a guest that an earlier server left running, perhaps in the middle of a capture. */
  async adopt(run: RunRecord, process: Child, last: Manifest, identity: Identity): Promise<Instance> {
    const { storage, network, snapshots } = this.parts;
    await using owned = new AsyncDisposableStack();
    if (run.originId) {
      owned.use(snapshots.pin(run.originId));
      owned.use(storage.holdMemory(run.originId));
    }
    const folder = this.folder(run.id, owned);
    const disk = owned.use(storage.disk(run.disk));
    const drives = Drives.adopt(storage, run, owned);
    const slot = owned.use(network.adopt(run.slot, process.pid));
    const vm = owned.use(await this.vmm.adopt(folder, last, process));
    await vm.resume();
    const parts = { run, vm, disk, drives, slot, identity, blueprint: last, memory: last.memory };
    const instance = new Instance({ ...parts, owned: owned.move() });
    // This thaws it if need be. A guest that is too busy to answer now is no reason to hold up the server.
    instance.agent.adopt(identity, false).catch(() => undefined);
    return instance;
  }

  private async prepare(
    { diskSizeMB }: Blueprint,
    { layers, further, boots }: { layers: string[]; further: Drive[]; boots: boolean },
    owned: AsyncDisposableStack,
  ): Promise<{ site: VmSite } & Pick<InstanceParts, "run" | "disk" | "drives" | "slot">> {
    const { storage, network } = this.parts;
    const [disk, drives, slot] = await allFinished([
      storage.exportDisk(layers, megabytes(diskSizeMB)).then((exported) => owned.use(exported)),
      Drives.export(storage, further, boots, owned),
      network.take().then((taken) => owned.use(taken)),
    ]);
    const id = randomId();
    const folder = this.folder(id, owned);
    mkdirSync(folder);
    symlinkSync(disk.path, join(folder, diskFile(0)));
    const site = { folder, disks: drives.link(folder), namespace: slot.namespace };
    return { site, run: { id, slot: slot.index, disk: disk.name }, disk, drives, slot };
  }

  private folder(runId: string, owned: AsyncDisposableStack): string {
    return owned.adopt(join(this.parts.runs, runId), (folder) => rmSync(folder, { recursive: true, force: true }));
  }

  /** Has the first exchange with a new guest and mounts these drives, and stops it if that fails. */
  private async greet(
    instance: Instance,
    drives: Drive[],
    exchange: (instance: Instance) => Promise<void>,
  ): Promise<Instance> {
    await using cleanup = new AsyncDisposableStack();
    cleanup.use(instance);
    await startOrKill(instance.vm.process, () => exchange(instance)).finally(() => this.parts.network.refill());
    await instance.drives.mount(instance.agent, drives);
    cleanup.move();
    return instance;
  }
}
