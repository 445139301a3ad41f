import type { LRUCache } from "lru-cache";
import { AenvError, explain } from "../../../base/errors.ts";
import { readFully } from "../io.ts";
import type { LayerData } from "../layer.ts";
import { damaged } from "../lsmt.ts";
import { Miss } from "../miss.ts";
import type { Cache } from "./cache.ts";
import { type CacheFile, CHUNK_BYTES, chunksIn, State, splitChunks, touch } from "./cache-file.ts";
import { Fetcher } from "./fetcher.ts";
import type { Origin } from "./origin.ts";
import { ReadAhead } from "./read-ahead.ts";

const MAX_AHEAD_BYTES: number = 8 << 20;
/** Of the cache, so that readers do not evict what others have read ahead. */
const MAX_AHEAD_SHARE: number = 1 / 32;

/** An open layer: its cache file, and what fills it. */
export class CachedLayer implements LayerData {
  readonly size: number;
  private readonly fetcher: Fetcher;
  private readonly ahead = new ReadAhead();
  /** The chunks on their way that only other nodes have asked for. */
  private readonly forPeers = new Set<number>();

  constructor(
    private readonly id: string,
    public file: CacheFile,
    origin: Origin,
    private readonly cache: Cache,
    private readonly missedReads: LRUCache<string, Buffer>,
    private readonly relayed: LRUCache<string, Buffer>,
  ) {
    this.size = file.size;
    this.fetcher = new Fetcher(origin, file.size, (first, data) => this.arrived(first, data));
  }

  read(target: Buffer, at: number, length: number, position: number): void {
    const { fd, states } = this.file;
    if (fd === undefined) throw this.closedError();
    if (position + length > this.size) throw damaged("it ends too early");
    if (touch(states, length, position)) readFully(fd, target, at, length, position);
    else this.miss(fd, length, position).copy(target, at);
  }

  /** Fetches a chunk for another node. */
  async relay(chunk: number): Promise<Buffer> {
    if (this.file.fd === undefined) throw this.closedError();
    const kept = this.relayed.get(this.keyOf(chunk));
    if (kept) return kept;
    if (!this.fetcher.has(chunk)) this.forPeers.add(chunk);
    const bytes = await this.fetcher.get(chunk).finally(() => this.forPeers.delete(chunk));
    // A copy, since a part would keep all of its request in memory.
    if (!this.relayed.has(this.keyOf(chunk))) this.relayed.set(this.keyOf(chunk), Buffer.from(bytes));
    return bytes;
  }

  /** Carries on with another copy of the same layer. */
  replace(file: CacheFile): void {
    this.cache.release(this.file);
    this.file = file;
  }

  [Symbol.dispose](): void {
    this.fetcher.abandon(this.closedError());
    this.cache.release(this.file);
  }

  private keyOf(chunk: number): string {
    return `${this.file.name} ${chunk}`;
  }

  private arrived(first: number, data: Buffer): void {
    if (this.forPeers.size === 0) this.cache.store(this.file, first, data);
    else
      for (const [index, bytes] of splitChunks(data).entries())
        this.cache.store(this.file, first + index, bytes, this.forPeers.has(first + index) ? "peer" : "own");
  }

  /** For this node's own readers. */
  private async fetch(chunk: number): Promise<Buffer> {
    this.forPeers.delete(chunk);
    const kept = this.relayed.get(this.keyOf(chunk));
    if (kept) this.cache.store(this.file, chunk, kept);
    return kept ?? this.fetcher.get(chunk);
  }

  private closedError(): AenvError {
    return new AenvError("conflict", `The layer ${this.id} is closed`);
  }

  /** Returns what an earlier miss gathered, or starts to gather it. */
  private miss(fd: number, length: number, position: number): Buffer {
    const key = `${this.file.name} ${position} ${length}`;
    const gathered = this.missedReads.peek(key);
    if (gathered) return gathered;
    const loaded = this.gather(fd, length, position).then(
      (piece) => void this.missedReads.set(key, piece),
      (error: unknown) => Promise.reject(explain(`Cannot read the layer ${this.id}`, error)),
    );
    // A reader that fails for another reason drops its misses.
    loaded.catch(() => undefined);
    throw new Miss(loaded);
  }

  /** What is cached is copied at once, since it may be evicted before the rest arrives. */
  private async gather(fd: number, length: number, position: number): Promise<Buffer> {
    const piece = Buffer.allocUnsafe(length);
    const { states } = this.file;
    const end = chunksIn(position + length);
    const missing: [chunk: number, from: number, to: number][] = [];
    for (let chunk = Math.floor(position / CHUNK_BYTES); chunk < end; chunk++) {
      const from = Math.max(position, chunk * CHUNK_BYTES);
      const to = Math.min(position + length, (chunk + 1) * CHUNK_BYTES);
      if (states[chunk] === State.absent) missing.push([chunk, from, to]);
      else readFully(fd, piece, from - position, to - from, from);
    }
    const fresh = missing.find(([chunk]) => !this.fetcher.has(chunk));
    if (fresh) this.readAhead(fresh[0], end);
    await Promise.all(
      missing.map(async ([chunk, from, to]) => {
        const base = chunk * CHUNK_BYTES;
        (await this.fetch(chunk)).copy(piece, from - position, from - base, to - base);
      }),
    );
    return piece;
  }

  private readAhead(first: number, end: number): void {
    const most = Math.floor(Math.min(MAX_AHEAD_BYTES, this.cache.limit * MAX_AHEAD_SHARE) / CHUNK_BYTES);
    const stop = end + this.ahead.after(first, end, this.fetcher.busy ? 0 : most);
    for (let chunk = end; chunk < stop; chunk++) {
      if (this.file.states[chunk] === State.absent && !this.relayed.has(this.keyOf(chunk)))
        this.fetcher.prefetch(chunk);
    }
  }
}
