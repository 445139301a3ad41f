import { Layer } from "./layer.ts";
import type { LayerFolder } from "./layer-folder.ts";
import { Stack } from "./stack.ts";

/** Opens each layer, and merges each stack's index, once for all the devices that use them. */
export class LayerPool {
  private readonly layers = new Map<string, { layer: Layer; users: number }>();
  private readonly stacks = new Map<string, { stack: Stack; users: number }>();

  constructor(readonly folder: LayerFolder) {}

  /** Every stack that the pool gives out must come back through `release`. */
  acquire(ids: readonly string[], size: number): Stack {
    const shared = this.stacks.get(keyOf(ids, size));
    if (shared) {
      shared.users++;
      return shared.stack;
    }
    using opened = new DisposableStack();
    const layers = ids.map((id) => this.layers.get(id)?.layer ?? opened.use(Layer.open(id, this.folder.path(id))));
    const stack = this.register(new Stack(layers, size));
    opened.move();
    return stack;
  }

  /** `stack` with a newly sealed layer on top. The caller still holds `stack`. */
  extend(stack: Stack, layer: Layer): Stack {
    return this.register(stack.with(layer));
  }

  release(stack: Stack): void {
    const key = keyOf(idsOf(stack), stack.size);
    const shared = this.stacks.get(key);
    if (!shared || --shared.users > 0) return;
    this.stacks.delete(key);
    for (const { id } of stack.layers) {
      const open = this.layers.get(id);
      if (!open || --open.users > 0) continue;
      this.layers.delete(id);
      open.layer[Symbol.dispose]();
    }
  }

  private register(stack: Stack): Stack {
    for (const layer of stack.layers) this.layers.getOrInsert(layer.id, { layer, users: 0 }).users++;
    this.stacks.set(keyOf(idsOf(stack), stack.size), { stack, users: 1 });
    return stack;
  }
}

export function idsOf(stack: Stack): string[] {
  return stack.layers.map(({ id }) => id);
}

function keyOf(ids: readonly string[], size: number): string {
  return `${size} ${ids.join()}`;
}
