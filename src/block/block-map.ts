const GROUP = 1024;

/** A sparse map from block numbers to non-zero 32-bit values. An absent block gives 0. */
export class BlockMap {
  private readonly groups = new Map<number, Uint32Array>();

  get empty(): boolean {
    return this.groups.size === 0;
  }

  get(block: number): number {
    return this.groups.get(Math.floor(block / GROUP))?.[block % GROUP] ?? 0;
  }

  set(block: number, value: number): void {
    const key = Math.floor(block / GROUP);
    let group = this.groups.get(key);
    if (!group) {
      group = new Uint32Array(GROUP);
      this.groups.set(key, group);
    }
    group[block % GROUP] = value;
  }

  /** Visits the blocks from `first` up to `end` that have a value, in rising order. */
  each(first: number, end: number, visit: (block: number, value: number) => void): void {
    const low = Math.floor(first / GROUP);
    const span = Math.ceil(end / GROUP) - low;
    const keys =
      span <= this.groups.size
        ? Array.from({ length: span }, (_, index) => low + index)
        : [...this.groups.keys()].sort((a, b) => a - b);
    for (const key of keys) {
      const group = this.groups.get(key);
      const stop = group ? Math.min(end, (key + 1) * GROUP) : 0;
      for (let block = Math.max(first, key * GROUP); block < stop; block++) {
        const value = group?.[block % GROUP];
        if (value) visit(block, value);
      }
    }
  }
}
