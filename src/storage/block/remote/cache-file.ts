import { closeSync, ftruncateSync, openSync } from "node:fs";
import type { Shim } from "../../../../native-ffi/shim/shim.ts";
import { codeOf } from "../../../base/errors.ts";
import { readFully } from "../io.ts";
import { decodeTrailer, HEADER_BYTES } from "../lsmt.ts";

export const CHUNK_BYTES: number = 64 << 10;
const PAGE_BYTES = 4096;

/** What is known of a chunk. `unread` came with a whole file; `recent` was read since the clock last passed it. */
export const State = { absent: 0, unread: 1, idle: 2, recent: 3 } as const;

export function chunksIn(bytes: number): number {
  return Math.ceil(bytes / CHUNK_BYTES);
}

export function splitChunks(bytes: Buffer): Buffer[] {
  const chunkAt = (_: unknown, index: number): Buffer => bytes.subarray(index * CHUNK_BYTES, (index + 1) * CHUNK_BYTES);
  return Array.from({ length: chunksIn(bytes.length) }, chunkAt);
}

/** It is never 0, which stands for none. */
export function checksumOf(chunk: Uint8Array): number {
  return Bun.hash.crc32(chunk) || 1;
}

/** In memory that the workers share. They only ever turn a chunk that is present into a `recent` one. */
export function sharedStates(count: number): Uint8Array {
  return new Uint8Array(new SharedArrayBuffer(count));
}

/** Notes that a range is being read. Says whether all of it is present. */
export function touch(states: Uint8Array, length: number, position: number): boolean {
  const end = chunksIn(position + length);
  let whole = end <= states.length;
  for (let chunk = Math.floor(position / CHUNK_BYTES); chunk < Math.min(end, states.length); chunk++) {
    const state = Atomics.load(states, chunk);
    if (state === State.absent) whole = false;
    else if (state !== State.recent) Atomics.compareExchange(states, chunk, state, State.recent);
  }
  return whole;
}

/** A sparse copy of one layer. */
export class CacheFile {
  /** Held only while the layer is open. */
  fd: number | undefined;
  /** Whether it was written since it was last synced. */
  dirty = false;
  /** Of each chunk that was fetched, as it arrived. A file that was moved in has none. */
  checksums: Uint32Array | undefined;

  constructor(
    readonly name: string,
    readonly path: string,
    readonly size: number,
    readonly states: Uint8Array = sharedStates(chunksIn(size)),
    /** The room that its chunks take on disk. */
    public bytes = 0,
  ) {}

  has(chunk: number): boolean {
    return (this.states[chunk] ?? State.absent) !== State.absent;
  }

  /** Of a chunk that was present when a read began: whether these bytes are it, and not a hole or a disk's damage. */
  vouchesFor(chunk: number, bytes: Buffer): boolean {
    const checksum = this.checksums?.[chunk];
    return this.has(chunk) && (!checksum || checksum === checksumOf(bytes));
  }

  noteArrival(chunk: number, bytes: Buffer): void {
    this.checksums ??= new Uint32Array(this.states.length);
    this.checksums[chunk] = checksumOf(bytes);
  }

  roomFor(first: number, end: number): number {
    return Math.min(end * CHUNK_BYTES, Math.ceil(this.size / PAGE_BYTES) * PAGE_BYTES) - first * CHUNK_BYTES;
  }

  /** Whether this open file holds all that it takes to open the layer. */
  hasIndex(): boolean {
    const holdsFrom = (position: number): boolean =>
      !this.states.includes(State.absent, Math.floor(position / CHUNK_BYTES));
    if (holdsFrom(0)) return true;
    if (this.fd === undefined || !holdsFrom(this.size - HEADER_BYTES)) return false;
    const trailer = Buffer.allocUnsafe(HEADER_BYTES);
    try {
      readFully(this.fd, trailer, 0, HEADER_BYTES, this.size - HEADER_BYTES);
      return holdsFrom(decodeTrailer(trailer, this.size).indexOffset);
    } catch {
      // Whoever reads the index reports what is wrong with it.
      return false;
    }
  }

  /** Frees the room of chunks that are marked absent. If it has to drop all the others too, it first calls `markAll`. */
  punch(shim: Shim, first: number, end: number, markAll: () => void): void {
    const fd = this.fd ?? openSync(this.path, "r+");
    try {
      shim.call("punch_hole", fd, first * CHUNK_BYTES, (end - first) * CHUNK_BYTES);
    } catch (error) {
      // Some filesystems have no holes to punch, and a full one may lack the room to split an extent.
      if (!["EOPNOTSUPP", "ENOTSUP", "ENOSPC", "EDQUOT"].includes(codeOf(error) ?? "")) throw error;
      markAll();
      ftruncateSync(fd, 0);
      ftruncateSync(fd, this.size);
    } finally {
      if (this.fd === undefined) closeSync(fd);
    }
  }
}
