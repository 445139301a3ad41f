import { Semaphore } from "../base/async.ts";
import { BLOCK, type Writable } from "./device.ts";
import { idsOf, type LayerPool } from "./layer-pool.ts";
import { applyMerge, type Merge } from "./merge.ts";
import type { Stack } from "./stack.ts";
import { TopLayer } from "./top-layer.ts";

/** A stack with a writable layer on top. Its size is a whole number of blocks. */
export class Disk implements Writable, AsyncDisposable {
  private top: TopLayer;
  /** Sealed layers that are not durable yet, oldest first. */
  private readonly unsaved: (() => Promise<void>)[] = [];
  private readonly saving = new Semaphore(1);

  readonly size: number;

  private constructor(
    private readonly pool: LayerPool,
    private below: Stack,
  ) {
    this.size = below.size;
    this.top = new TopLayer(pool.folder, below);
  }

  static async open(pool: LayerPool, layers: readonly string[], size: number): Promise<Disk> {
    return new Disk(pool, await pool.acquire(layers, size));
  }

  /** Every layer file that the disk needs, the unsealed one included. */
  get files(): string[] {
    return [...idsOf(this.below), ...(this.top.id ? [this.top.id] : [])];
  }

  read(target: Buffer, offset: number): void {
    this.top.read(target, offset);
  }

  write(source: Buffer, offset: number): void {
    const lead = offset % BLOCK;
    let blocks = source;
    if (lead !== 0 || source.length % BLOCK !== 0) {
      blocks = Buffer.allocUnsafe(Math.ceil((lead + source.length) / BLOCK) * BLOCK);
      const tail = lead + source.length;
      if (lead > 0) this.read(blocks.subarray(0, lead), offset - lead);
      if (tail < blocks.length) this.read(blocks.subarray(tail), offset + source.length);
      blocks.set(source, lead);
    }
    this.top.write(blocks, (offset - lead) / BLOCK);
  }

  discard(offset: number, length: number): void {
    const end = offset + length;
    const first = Math.min(Math.ceil(offset / BLOCK) * BLOCK, end);
    const last = Math.max(Math.floor(end / BLOCK) * BLOCK, first);
    if (offset < first) this.write(Buffer.alloc(first - offset), offset);
    if (first < last) this.top.zero(first / BLOCK, last / BLOCK);
    if (last < end) this.write(Buffer.alloc(end - last), last);
  }

  flush(): Promise<void> | undefined {
    return this.top.flush();
  }

  /** Freezes what was written so far, in no time, and returns the stack that holds it. Later writes go to a new layer. */
  seal(): string[] {
    if (!this.top.empty) {
      const { layer, persist } = this.top.seal();
      const previous = this.below;
      this.below = this.pool.extend(previous, layer);
      this.pool.release(previous);
      this.top = new TopLayer(this.pool.folder, this.below);
      this.unsaved.push(persist);
    }
    return idsOf(this.below);
  }

  /** Makes every sealed layer durable. After a failure the disk works on, and a later call tries again. */
  persist(): Promise<void> {
    return this.saving.run(async () => {
      for (; this.unsaved[0]; this.unsaved.shift()) await this.unsaved[0]();
    });
  }

  /** Uses a merged layer in place of its run. Returns the new stack, or undefined if nothing changed. */
  rebase(merge: Merge): Promise<string[] | undefined> {
    return this.saving.run(async () => {
      const before = this.below;
      const layers = applyMerge(idsOf(before), merge);
      if (!layers) return undefined;
      const after = await this.pool.acquire(layers, this.size);
      const sealedMeanwhile = this.below !== before;
      this.pool.release(sealedMeanwhile ? after : before);
      if (sealedMeanwhile) return undefined;
      this.below = after;
      this.top.below = after;
      return layers;
    });
  }

  /** Drops whatever was written since the last seal. */
  async [Symbol.asyncDispose](): Promise<void> {
    await this.saving.run(() => this.top.discard());
    this.pool.release(this.below);
  }
}
