import { KeyedLock } from "../base/async.ts";
import type { Storage } from "../block/storage.ts";
import type { Layers } from "../catalog/layers.ts";
import type { DiskStacks } from "../image/convert.ts";

/** Makes disk stacks, each once, however many builds ask for it at the same time. */
export class Workbench {
  private readonly locks = new KeyedLock();

  constructor(
    private readonly storage: Storage,
    private readonly layers: Layers,
  ) {}

  /** For one build. Every stack that it gets stays pinned until `pins` is disposed. */
  stacks(pins: DisposableStack): DiskStacks {
    return {
      derive: (key, parent, sizeBytes, fill) =>
        this.cached(key, pins, async () => {
          await using disk = await this.storage.exportDisk(parent, sizeBytes, "tool");
          await fill(disk.path);
          const stack = await disk.seal();
          pins.use(this.layers.pin(stack));
          await disk.persist();
          return stack;
        }),
    };
  }

  /** The stack recorded under `key`; else, or to `replace` that, the one that `make` returns, durable and pinned. */
  cached(key: string, pins: DisposableStack, make: () => Promise<string[]>, replace = false): Promise<string[]> {
    return this.locks.run(key, async () => {
      const known = replace ? undefined : this.layers.derived(key);
      if (known) pins.use(this.layers.pin(known));
      const stack = known ?? (await make());
      if (!known) this.layers.recordDerived(key, stack);
      return stack;
    });
  }
}
