const BITS = 16_384;
const PROBES = 3;

function bitsOf(layer: string): number[] {
  const hash = Bun.hash.xxHash64(layer);
  return Array.from({ length: PROBES }, (_, probe) => Number((hash >> BigInt(16 * probe)) % BigInt(BITS)));
}

/** A Bloom filter of layer IDs, in 2 KiB. With 1,024 of them, one look-up in 200 is wrongly true. */
export class LayerFilter {
  private readonly bytes: Buffer = Buffer.alloc(BITS / 8);

  static of(layers: Iterable<string>): LayerFilter {
    const filter = new LayerFilter();
    for (const layer of layers) {
      for (const bit of bitsOf(layer)) filter.bytes[bit >> 3] = (filter.bytes[bit >> 3] ?? 0) | (1 << (bit & 7));
    }
    return filter;
  }

  static parse(text: string): LayerFilter {
    const filter = new LayerFilter();
    filter.bytes.write(text, "base64");
    return filter;
  }

  /** Gives the share of these layers that a filter holds. They are hashed once, for any number of filters. */
  static shareOf(layers: string[]): (filter: LayerFilter | undefined) => number {
    const wanted = layers.map(bitsOf);
    return (filter) => {
      const has = (bit: number): boolean => ((filter?.bytes[bit >> 3] ?? 0) & (1 << (bit & 7))) !== 0;
      return wanted.filter((bits) => bits.every(has)).length / (wanted.length || 1);
    };
  }

  toString(): string {
    return this.bytes.toString("base64");
  }
}
