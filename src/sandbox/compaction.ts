import { Semaphore } from "../base/async.ts";
import { messageOf } from "../base/errors.ts";
import { type ManifestStack, stacksOf } from "../db/manifest.ts";
import { applyMerge, type Merge } from "../storage/block/merge.ts";
import type { CoreParts } from "./parts.ts";

/** Depth costs no time in a read. It costs descriptors, fetches of indexes, and the space of overwritten blocks. */
export const MAX_DEPTH = 32;

export type CompactorParts = CoreParts<"supervisor" | "snapshots" | "layers" | "blockExports" | "mounts" | "log">;

function tooDeep({ layers, shared }: ManifestStack): boolean {
  return layers.length - shared > MAX_DEPTH;
}

/** Merges the top of a stack that has grown deep, in the background, and moves all who use it onto the result. */
export class Compactor implements AsyncDisposable {
  private readonly queue = new Semaphore(1);
  private stopped = false;

  constructor(private readonly parts: CompactorParts) {
    parts.snapshots.on("added", ({ id, manifest }) => {
      if (!stacksOf(manifest).some(tooDeep)) return;
      // Held from now on, since a guest that is captured often has moved on by the time that its turn comes.
      const pin = parts.snapshots.pin(id);
      void Bun.sleep(0)
        .then(() => this.queue.run(() => this.compact(id)))
        .catch((error: unknown) => parts.log.warn(`Cannot compact the snapshot ${id}: ${messageOf(error)}`))
        .finally(() => pin[Symbol.dispose]());
    });
  }

  async [Symbol.asyncDispose](): Promise<void> {
    this.stopped = true;
    await this.queue.run(async () => {});
  }

  private async compact(id: string): Promise<void> {
    const { blockExports, layers, snapshots } = this.parts;
    for (const stack of this.stopped ? [] : stacksOf(snapshots.manifest(id)).filter(tooDeep)) {
      const merge = await blockExports.daemon.call("merge", {
        layers: stack.layers.slice(stack.shared),
        size: stack.bytes,
      });
      using _ = layers.pin([merge.merged]);
      await this.switchTo(merge);
    }
  }

  private async switchTo(merge: Merge): Promise<void> {
    const { blockExports, snapshots, supervisor, mounts } = this.parts;
    const rewrite = (): void => mounts.volumes.sparingCopies(() => snapshots.applyMerge(merge));
    const affected = [...supervisor.running].filter(([, instance]) => applyMerge(instance.memory, merge));
    // A guest's memory stack is its last capture's, so the two change together, between captures.
    const moves = affected.map(([id, instance]) =>
      supervisor.withLock(id, async () => {
        instance.memory = applyMerge(instance.memory, merge) ?? instance.memory;
        rewrite();
      }),
    );
    await Promise.all(moves);
    await blockExports.rebase(merge);
    rewrite();
  }
}
