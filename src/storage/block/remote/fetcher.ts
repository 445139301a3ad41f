import { Semaphore } from "../../../base/async.ts";
import { CHUNK_BYTES } from "./cache-file.ts";
import { type Origin, RetryState } from "./origin.ts";
import { MAX_CHUNKS } from "./peer-reply.ts";
import { CorruptionError } from "./zfile.ts";

const REQUESTS_AT_ONCE = 12;
const CHUNKS_PER_REQUEST: number = MAX_CHUNKS;
/** A failed read of memory kills a guest, so an outage is sat out. */
const PATIENCE_MS: number = 10 * 60_000;

type Run = [first: number, end: number];

/** Fetches the chunks of one layer: each once however many wait for it, and neighbours in one request. */
export class Fetcher {
  /** Chunks on their way. One that is only read ahead has no promise. */
  private readonly pending = new Map<number, PromiseWithResolvers<Buffer> | undefined>();
  private readonly requests = new Semaphore(REQUESTS_AT_ONCE);
  private queued: number[] = [];

  constructor(
    private readonly origin: Origin,
    private readonly size: number,
    private readonly onArrival: (first: number, data: Buffer) => void,
  ) {}

  /** Whether another request would have to wait. */
  get busy(): boolean {
    return this.requests.load >= REQUESTS_AT_ONCE;
  }

  has(chunk: number): boolean {
    return this.pending.has(chunk);
  }

  get(chunk: number): Promise<Buffer> {
    this.prefetch(chunk);
    const waiter = this.pending.get(chunk) ?? Promise.withResolvers<Buffer>();
    this.pending.set(chunk, waiter);
    return waiter.promise;
  }

  prefetch(chunk: number): void {
    if (this.pending.has(chunk)) return;
    this.pending.set(chunk, undefined);
    // One read of a stack misses many times before it yields.
    if (this.queued.push(chunk) === 1) queueMicrotask(() => this.start());
  }

  /** Fails all who wait. */
  abandon(error: unknown): void {
    for (const waiter of this.pending.values()) waiter?.reject(error);
    this.pending.clear();
  }

  private start(): void {
    const chunks = this.queued.sort((a, b) => a - b);
    this.queued = [];
    for (const run of runsOf(chunks, CHUNKS_PER_REQUEST)) void this.load(run, RetryState.within(PATIENCE_MS));
  }

  private async load([first, end]: Run, retries: RetryState): Promise<void> {
    try {
      const stop = Math.min(end * CHUNK_BYTES, this.size);
      const data = await this.requests.run(() => this.origin.read(first * CHUNK_BYTES, stop, this.size));
      this.onArrival(first, data);
      for (let chunk = first, at = 0; chunk < end; chunk++, at += CHUNK_BYTES) {
        this.pending.get(chunk)?.resolve(data.subarray(at, at + CHUNK_BYTES));
        this.pending.delete(chunk);
      }
    } catch (error) {
      if (!this.origin.closed) void this.retry([first, end], retries.after(error), error);
    }
  }

  /** Only what somebody waits for is tried again; after damage chunk by chunk, so that it fails no neighbour. */
  private async retry([first, end]: Run, retries: RetryState | undefined, error: unknown): Promise<void> {
    const wanted: number[] = [];
    for (let chunk = first; chunk < end; chunk++) {
      const waiter = this.pending.get(chunk);
      if (waiter && retries) wanted.push(chunk);
      else {
        waiter?.reject(error);
        this.pending.delete(chunk);
      }
    }
    if (!retries || wanted.length === 0) return;
    await retries.pause();
    for (const run of runsOf(wanted, error instanceof CorruptionError ? 1 : CHUNKS_PER_REQUEST))
      void this.load(run, retries);
  }
}

function runsOf(sorted: readonly number[], longest: number): Run[] {
  const runs: Run[] = [];
  for (const chunk of sorted) {
    const last = runs.at(-1);
    if (last?.[1] === chunk && chunk - last[0] < longest) last[1]++;
    else runs.push([chunk, chunk + 1]);
  }
  return runs;
}
