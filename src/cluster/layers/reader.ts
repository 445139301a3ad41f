/** Reads layers from other nodes before the store. It runs in the storage daemon, so it needs no server of its own. */
import { LRUCache } from "lru-cache";
import { Semaphore, withDeadline } from "../../base/async.ts";
import { AenvError, explain, kindOf, messageOf } from "../../base/errors.ts";
import type { PeerView } from "../../storage/block/daemon/protocol.ts";
import { CHUNK_BYTES, chunksIn, splitChunks } from "../../storage/block/remote/cache-file.ts";
import type { LayerPeers, RangeReader } from "../../storage/block/remote/origin.ts";
import {
  type ChunkQuery,
  type ChunkReply,
  decodeReply,
  formatQuery,
  longestReply,
} from "../../storage/block/remote/peer-reply.ts";
import { CorruptionError } from "../../storage/block/remote/zfile.ts";
import { byAffinity } from "../placement.ts";
import { Backoff } from "./backoff.ts";
import { type LayerCall, type Link, linkOf } from "./link.ts";
import { type Place, WAVE_MS } from "./tracker.ts";

const PATIENCE = {
  /** For a layer's tracker. Its answer still serves later reads. */
  placeMs: 500,
  answerMs: 2000,
  /** For a node that answers that it is still fetching. */
  fetchingMs: 5000,
  /** For the maker of a layer that the store lacks, since nobody else can help. */
  makerMs: 20_000,
};
const REQUESTS_PER_NODE = 32;
const TRACKERS_TRIED = 2;
const MAX_PLACE_BYTES = 4096;
/** A layer that found no tracker looks again after this long. */
const UNPLACED_MS = 5000;

interface Search {
  /** Until the tracker has answered, this gives up soon. */
  soon: Promise<Place | undefined>;
  staleAt: number;
  /** The nodes that proved to have none of the layer. */
  lacking: Set<string>;
}

/** One read, which several sources may each give a part of. */
interface Wanted {
  layer: string;
  first: number;
  size?: number;
  chunks: (Buffer | undefined)[];
}

export interface ReaderOptions {
  onError(error: unknown): void;
  connect?(view: () => PeerView): Link;
  patience?: typeof PATIENCE;
  now?(): number;
}

export class PeerReader implements LayerPeers {
  fetchedBytes = 0;
  failures = 0;
  private readonly link: Link;
  private readonly backoff: Backoff;
  private readonly patience: typeof PATIENCE;
  private readonly now: () => number;
  private readonly searches = new LRUCache<string, Search>({ max: 10_000 });
  private readonly requests = new Map<string, Semaphore>();

  constructor(
    private view: PeerView,
    private readonly options: ReaderOptions,
  ) {
    this.link = (options.connect ?? linkOf)(() => this.view);
    this.patience = options.patience ?? PATIENCE;
    this.now = options.now ?? Date.now;
    this.backoff = new Backoff(this.now);
  }

  update(view: PeerView): void {
    for (const node of Object.keys(this.view.nodes).filter((id) => !view.nodes[id])) {
      this.backoff.forget(node);
      this.requests.delete(node);
    }
    this.view = view;
  }

  async rankOf(layer: string): Promise<number | undefined> {
    const search = this.searches.get(layer);
    return search && this.now() < search.staleAt ? (await search.soon)?.rank : undefined;
  }

  announce(layer: string): void {
    void this.tellTracker("made", layer, () => true);
  }

  async size(layer: string, fromStore: () => Promise<number>): Promise<number> {
    const wanted: Wanted = { layer, first: 0, chunks: [] };
    await this.gather(wanted, async () => {
      wanted.size = await fromStore();
    });
    return wanted.size as number;
  }

  async read(layer: string, start: number, end: number, size: number, fromStore: RangeReader): Promise<Buffer> {
    const chunks: Wanted["chunks"] = Array(chunksIn(end - start)).fill(undefined);
    const fill = async ([from, to]: Gap): Promise<void> => {
      const bytes = await fromStore(start + from * CHUNK_BYTES, Math.min(end, start + to * CHUNK_BYTES));
      chunks.splice(from, to - from, ...splitChunks(bytes));
    };
    await this.gather({ layer, first: start / CHUNK_BYTES, size, chunks }, () => Promise.all(gapsIn(chunks).map(fill)));
    return Buffer.concat(chunks as Buffer[]);
  }

  private async gather(wanted: Wanted, fromStore: () => Promise<unknown>): Promise<void> {
    const { soon, lacking } = this.search(wanted.layer);
    const { rank, sources = [] } = (await soon) ?? {};
    const maker = this.view.unstored[wanted.layer];
    for (const node of new Set([...sources, ...(maker ? [maker] : [])])) {
      if (lacking.has(node)) continue;
      const has = await this.attempt(node, () => this.take(node, wanted, rank, this.patience.answerMs));
      if (has === false) lacking.add(node);
      if (isWhole(wanted)) return;
    }
    try {
      await fromStore();
    } catch (error) {
      if (!maker) throw error;
      await this.insist(maker, wanted, error);
    }
  }

  /** Asks a layer's maker, however it has fared. Its silence is an outage to sit out, and no proof that the layer is gone. */
  private async insist(maker: string, wanted: Wanted, storeError: unknown): Promise<void> {
    await this.take(maker, wanted, undefined, this.patience.makerMs).catch((error: unknown) => {
      throw new AenvError("unreachable", `the node ${maker} has not stored it yet, and fails: ${messageOf(error)}`);
    });
    if (!isWhole(wanted)) throw storeError;
  }

  /** Takes what a node has, or soon will have, of what is missing. Says whether it has any of the layer. */
  private async take(node: string, wanted: Wanted, rank: number | undefined, ms: number): Promise<boolean> {
    const { layer, first, chunks } = wanted;
    for (const deadline = performance.now() + this.patience.fetchingMs; ; ) {
      const [from, to] = [Math.max(0, chunks.indexOf(undefined)), chunks.lastIndexOf(undefined) + 1];
      const reply = await this.ask(node, { layer, first: first + from, count: to - from, rank }, ms);
      if (reply.size > 0) wanted.size ??= reply.size;
      if (reply.size > 0 && reply.size !== wanted.size)
        throw new CorruptionError(`it has ${reply.size} bytes, and had ${wanted.size}`);
      for (const [index, chunk] of reply.chunks.entries()) chunks[from + index] ??= chunk;
      if (isWhole(wanted) || !reply.fetching) return reply.size > 0;
      if (performance.now() >= deadline) throw new AenvError("timeout", "it takes too long to fetch what it lacks");
    }
  }

  private async ask(node: string, query: ChunkQuery, ms: number): Promise<ChunkReply> {
    const reply = await this.call(node, "read", formatQuery(query), longestReply(query), ms);
    this.fetchedBytes += reply.length;
    return decodeReply(query, reply);
  }

  private async call(node: string, call: LayerCall, query: string, maxBytes: number, ms: number): Promise<Buffer> {
    const hangUp = new AbortController();
    const answer = this.link(node, call, query, { maxBytes, signal: hangUp.signal });
    return withDeadline(answer, ms, "Its answer").catch((error: unknown) => {
      hangUp.abort(error);
      throw error;
    });
  }

  /** Undefined if the node fails, or has lately. Waiting for a turn counts against no deadline. */
  private async attempt<T>(node: string, work: () => Promise<T>): Promise<T | undefined> {
    if (!this.view.nodes[node] || this.backoff.isResting(node)) return undefined;
    const requests = this.requests.getOrInsertComputed(node, () => new Semaphore(REQUESTS_PER_NODE));
    return requests.run(async () => {
      if (!this.backoff.admits(node)) return undefined;
      try {
        const result = await work();
        this.backoff.passed(node);
        return result;
      } catch (error) {
        this.failures++;
        // A node that is busy, or about to stop, says so. That is no fault.
        if (this.backoff.failed(node) && kindOf(error) !== "unavailable")
          this.options.onError(explain(`Reading no layers from the node ${node} for a while`, error));
        return undefined;
      }
    });
  }

  private search(layer: string): Search {
    const known = this.searches.get(layer);
    if (known && this.now() < known.staleAt) return known;
    const found = this.tellTracker("join", layer, parsePlace);
    const soon = withDeadline(found, this.patience.placeMs, "The tracker").catch(() => undefined);
    const search: Search = { soon, staleAt: this.now() + WAVE_MS, lacking: new Set() };
    void found.then((place) => {
      search.soon = found;
      search.staleAt = this.now() + (place?.lastsMs ?? UNPLACED_MS);
    });
    this.searches.set(layer, search);
    return search;
  }

  /** Every node picks the same tracker for a layer, and the same next one. */
  private async tellTracker<T>(call: LayerCall, layer: string, parse: (answer: Buffer) => T): Promise<T | undefined> {
    const { nodes, self } = this.view;
    if (Object.keys(nodes).every((node) => node === self)) return undefined;
    const query = new URLSearchParams({ layer, node: self }).toString();
    const ask = async (node: string): Promise<T> =>
      parse(await this.call(node, call, query, MAX_PLACE_BYTES, this.patience.answerMs));
    for (const node of byAffinity(Object.keys(nodes), layer).slice(0, TRACKERS_TRIED)) {
      const answer = await this.attempt(node, () => ask(node));
      if (answer) return answer;
    }
    return undefined;
  }
}

type Gap = [from: number, to: number];

function gapsIn(chunks: Wanted["chunks"]): Gap[] {
  const gaps: Gap[] = [];
  for (const [index, chunk] of chunks.entries()) {
    const last = gaps.at(-1);
    if (chunk) continue;
    if (last?.[1] === index) last[1]++;
    else gaps.push([index, index + 1]);
  }
  return gaps;
}

function isWhole({ size, chunks }: Wanted): boolean {
  return size !== undefined && !chunks.includes(undefined);
}

function parsePlace(answer: Buffer): Place {
  const { rank, sources, lastsMs } = JSON.parse(answer.toString()) as Place;
  if (!Number.isSafeInteger(rank) || rank < 0 || !Array.isArray(sources) || !(lastsMs > 0))
    throw new Error("its answer makes no sense");
  return { rank, sources, lastsMs: Math.min(lastsMs, WAVE_MS) };
}
