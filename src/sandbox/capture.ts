import { allFinished, withDeadline } from "../base/async.ts";
import { MemoryLayer } from "../block/memory-layer.ts";
import type { Layers } from "../catalog/layers.ts";
import { MANIFEST_VERSION, megabytes, type Snapshot } from "../catalog/manifest.ts";
import type { HeldSnapshot, Snapshots } from "../catalog/snapshots.ts";
import type { Database } from "../db/database.ts";
import type { VmmIdentity } from "../vmm/vmm.ts";
import type { Instance } from "./instance.ts";

/** A guest that does not freeze in this time is captured as it is. */
const FREEZE_MS = 5000;

export interface CaptureOptions {
  /** Leave the guest stopped if the capture succeeds, because it is about to be killed. */
  final: boolean;
  id?: string;
  /** Makes something point at the snapshot, in the transaction that stores it. */
  record(snapshot: Snapshot): void;
}

/** Stops a guest's workloads and then its vCPUs, until `resume`. */
class Halt implements AsyncDisposable {
  private frozen: Disposable | undefined;
  private over = false;
  private greeted: Promise<void> | undefined;

  constructor(private readonly instance: Instance) {}

  /** Frozen workloads stay frozen in a clone until it has its own clock and randomness. */
  async begin(): Promise<void> {
    const { agent, vm } = this.instance;
    this.frozen = await agent.freeze({ sync: false, timeoutMs: FREEZE_MS }).catch(() => undefined);
    await vm.pause();
  }

  async resume(): Promise<void> {
    if (this.over) return;
    this.over = true;
    const { agent, vm, identity } = this.instance;
    using _frozen = this.frozen;
    await vm.resume();
    // The guest's clock stood still meanwhile. This also thaws one that froze too late to say so.
    this.greeted = agent.adopt(identity, false).catch(() => undefined);
  }

  forever(): void {
    this.over = true;
  }

  /** Waits for the greeting, which would otherwise undo the freeze of a capture that follows at once. */
  async [Symbol.asyncDispose](): Promise<void> {
    await this.resume();
    if (this.greeted) await withDeadline(this.greeted, FREEZE_MS, "Setting the clock").catch(() => undefined);
  }
}

export class Capturer {
  constructor(
    private readonly db: Database,
    private readonly layers: Layers,
    private readonly snapshots: Snapshots,
    private readonly vmm: VmmIdentity,
  ) {}

  /**
   * Stores what changed since the guest's last capture, durably. After a failure the guest runs on, and its next
   * capture includes everything. One at a time for each guest.
   */
  async capture(instance: Instance, options: CaptureOptions): Promise<HeldSnapshot> {
    const { vm, disk, blueprint } = instance;
    await using pages = new MemoryLayer(this.layers.folder, megabytes(blueprint.memoryMB));
    using _settled = { [Symbol.dispose]: () => vm.settle(pages.kept) };
    const out = pages.start();

    await using halt = new Halt(instance);
    await halt.begin();
    // A VMM holds disk writes back until it saves its state, so the disk is sealed second.
    const saved = await vm.save(out);
    const diskLayers = await disk.seal();
    instance.keepDiskLayers(this.layers.pin(diskLayers));
    if (!options.final) await halt.resume();

    await allFinished([disk.persist(), saved.changes().then((changes) => pages.seal(changes))]);
    const stacks = { disk: diskLayers, memory: [...instance.memory, pages.id] };
    const manifest = { ...blueprint, ...stacks, version: MANIFEST_VERSION, vmm: this.vmm };
    const snapshot = {
      id: options.id ?? Bun.randomUUIDv7(),
      manifest,
      state: Buffer.from(saved.state),
      createdAt: Date.now(),
    };
    this.db.transaction(() => {
      this.snapshots.add(snapshot);
      options.record(snapshot);
    });
    pages.kept = true;
    instance.memory = stacks.memory;
    halt.forever();
    return await this.makeDurable(snapshot);
  }

  private async makeDurable(snapshot: Snapshot): Promise<HeldSnapshot> {
    using cleanup = new DisposableStack();
    const pin = cleanup.use(this.snapshots.pin(snapshot.id));
    await this.db.sync();
    cleanup.move();
    return { ...snapshot, ...pin };
  }
}
