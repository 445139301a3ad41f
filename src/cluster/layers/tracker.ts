import { LRUCache } from "lru-cache";

/** Nodes that start to read a layer within this time form one tree. */
export const WAVE_MS = 60_000;
/** How many nodes read from one. With 200 nodes, a chunk passes through at most four. */
const FANOUT = 4;
const MAX_HOLDERS = 3;
const REMEMBERED_LAYERS = 50_000;

/** A node's place among the readers of a layer. Nodes of later releases read these names. */
export interface Place {
  /** From 0, in the order in which they came. */
  rank: number;
  /** Whom to ask, in order. Those of a lower rank fetch what they lack, and the others give what they have. */
  sources: string[];
  /** Until the wave ends. Its nodes then all ask again, so ranks of different waves are not compared. */
  lastsMs: number;
}

interface Readers {
  wave: string[];
  beganAt: number;
  /** The node that had all of it. */
  maker?: string;
  /** The first nodes of earlier waves, which saw the most. */
  earlier: string[];
}

/**
 * Knows who reads the layers that this node is responsible for, so that nodes which start at one moment still fetch
 * each chunk once. It is only in memory: what is forgotten costs reads of the store, and nothing else.
 */
export class Tracker {
  private readonly layers = new LRUCache<string, Readers>({ max: REMEMBERED_LAYERS });

  constructor(
    /** The nodes that serve layers, and have reported using this one lately. */
    private readonly recentUsers: (layer: string) => string[],
    private readonly serves: (node: string) => boolean,
    private readonly now: () => number = Date.now,
  ) {}

  join(layer: string, node: string): Place {
    const readers = this.readersOf(layer);
    if (this.now() - readers.beganAt >= WAVE_MS) {
      readers.earlier = [...new Set([...readers.wave, ...readers.earlier])].slice(0, MAX_HOLDERS);
      [readers.wave, readers.beganAt] = [[], this.now()];
    }
    const { wave, maker, earlier } = readers;
    if (!wave.includes(node)) wave.push(node);
    const rank = wave.indexOf(node);
    const above: string[] = [];
    for (let at = rank; at > 0; above.push(wave[at] as string)) at = Math.floor((at - 1) / FANOUT);
    const others = (nodes: (string | undefined)[]): string[] =>
      [...new Set(nodes)].filter((each): each is string => each !== undefined && each !== node && this.serves(each));
    const holders = others([maker, ...earlier, ...this.recentUsers(layer)]).slice(0, MAX_HOLDERS);
    return { rank, sources: others([...above, ...holders]), lastsMs: readers.beganAt + WAVE_MS - this.now() };
  }

  made(layer: string, node: string): void {
    this.readersOf(layer).maker = node;
  }

  private readersOf(layer: string): Readers {
    const readers = this.layers.get(layer) ?? { wave: [], beganAt: this.now(), earlier: [] };
    this.layers.set(layer, readers);
    return readers;
  }
}
