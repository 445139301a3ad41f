import { closeSync, ftruncateSync, openSync, renameSync, rmSync, statSync } from "node:fs";
import { join } from "node:path";
import type { Shim } from "../../../../native-ffi/shim/shim.ts";
import { explain, kindOf } from "../../../base/errors.ts";
import { writeFullySync } from "../io.ts";
import type { ReadGate } from "../read-gate.ts";
import { CacheFile, CHUNK_BYTES, chunksIn, State, splitChunks } from "./cache-file.ts";
import { savePresence, takePresence } from "./presence.ts";

/** Evicting a little more than is needed makes for fewer and larger holes. */
const SLACK_SHARE: number = 1 / 32;
const MAX_SLACK_BYTES: number = 4 << 20;
const FULL_DISK_RELIEF_BYTES: number = 8 << 20;

/**
 * The cache's files, and the bound on the room that they take. Room is made before it is used. Chunks that were moved
 * in and never read go first, and then those that a clock finds unread since its last round.
 */
export class Cache {
  bytes = 0;
  limit: number = Number.POSITIVE_INFINITY;
  /** In the clock's order: its hand is at chunk `hand` of the first. */
  private readonly files = new Map<string, CacheFile>();
  private hand = 0;
  /** Files that may have unread chunks, oldest first. */
  private readonly withUnread = new Set<CacheFile>();
  private closed = false;

  constructor(
    private readonly shim: Shim,
    private readonly folder: string,
    private readonly onError: (error: unknown) => void,
    /** Of the other threads that read the files. */
    private readonly gates: readonly ReadGate[],
  ) {
    for (const file of takePresence(folder)) this.add(file);
  }

  /** Opens what there is of a layer. */
  find(name: string): CacheFile | undefined {
    const file = this.files.get(name);
    if (!file) return undefined;
    if (statSync(file.path, { throwIfNoEntry: false })?.size !== file.size) {
      this.remove(name);
      return undefined;
    }
    file.fd ??= openSync(file.path, "r+");
    return file;
  }

  /** Does not open it. */
  peek(name: string): CacheFile | undefined {
    return this.files.get(name);
  }

  /** Opens an empty file. */
  create(name: string, size: number): CacheFile {
    const file = new CacheFile(name, join(this.folder, name), size);
    this.add(file);
    try {
      this.withRoom(() => {
        file.fd ??= openSync(file.path, "w+", 0o600);
        ftruncateSync(file.fd, size);
      });
    } catch (error) {
      this.release(file);
      throw error;
    }
    return file;
  }

  /** Moves a whole layer in, in place of any part that was here, and opens it. None of it is evicted before `admit`. */
  moveIn(name: string, path: string): CacheFile {
    const file = new CacheFile(name, join(this.folder, name), statSync(path).size);
    file.fd = openSync(path, "r+");
    try {
      renameSync(path, file.path);
    } catch (error) {
      closeSync(file.fd);
      throw error;
    }
    file.states.fill(State.unread);
    file.dirty = true;
    this.forget(name);
    this.files.set(name, file);
    return file;
  }

  /** Starts to count a file that was moved in, and so to evict from it. */
  admit(file: CacheFile): void {
    if (this.files.get(file.name) !== file) return;
    this.account(file, file.roomFor(0, file.states.length));
    this.withUnread.add(file);
    this.trim();
  }

  /** Closes a file. */
  release(file: CacheFile): void {
    if (file.fd !== undefined) closeSync(file.fd);
    file.fd = undefined;
    if (file.bytes === 0 && this.files.get(file.name) === file) this.remove(file.name);
  }

  remove(name: string): void {
    if (this.closed || !this.forget(name)) return;
    this.guarded(() => rmSync(join(this.folder, name), { force: true }));
  }

  /**
   * Keeps consecutive chunks of an open file, if it can. A reader gets its bytes either way.
   * What was fetched for another node takes only room that is free, and counts as unread.
   */
  store(file: CacheFile, first: number, data: Buffer, reader: "own" | "peer" = "own"): void {
    const { fd, states } = file;
    const end = first + chunksIn(data.length);
    const room = file.roomFor(first, end);
    if (fd === undefined || room > this.limit || !states.subarray(first, end).includes(State.absent)) return;
    if (reader === "peer" && this.bytes + room > this.limit) return;
    this.trim(room);
    file.dirty = true;
    this.guarded(() => {
      try {
        const write = (): void => writeFullySync(fd, data, 0, data.length, first * CHUNK_BYTES);
        if (reader === "own") this.withRoom(write);
        else write();
      } catch (error) {
        this.evict(file, first, end);
        throw error;
      }
      for (const [index, bytes] of splitChunks(data).entries()) {
        const chunk = first + index;
        if (states[chunk] !== State.absent) continue;
        file.noteArrival(chunk, bytes);
        Atomics.store(states, chunk, reader === "own" ? State.idle : State.unread);
        this.account(file, file.roomFor(chunk, chunk + 1));
      }
      if (reader === "peer") this.withUnread.add(file);
    });
  }

  /** Evicts until `room` more bytes fit. */
  trim(room = 0): void {
    if (this.closed || this.bytes + room <= this.limit) return;
    this.shrinkTo(this.limit - room - Math.min(this.limit * SLACK_SHARE, MAX_SLACK_BYTES));
  }

  /** Every file must have been released. */
  async close(): Promise<void> {
    if (this.closed) return;
    this.trim();
    this.closed = true;
    await savePresence(this.folder, [...this.files.values()]);
  }

  private add(file: CacheFile): void {
    this.files.set(file.name, file);
    if (file.states.includes(State.unread)) this.withUnread.add(file);
    this.bytes += file.bytes;
  }

  private forget(name: string): boolean {
    const file = this.files.get(name);
    if (!file) return false;
    this.emptied(file);
    this.withUnread.delete(file);
    return this.files.delete(name);
  }

  private emptied(file: CacheFile): void {
    file.states.fill(State.absent);
    this.account(file, -file.bytes);
  }

  private account(file: CacheFile, bytes: number): void {
    file.bytes += bytes;
    this.bytes += bytes;
  }

  /** Gives up cached data for as long as `write` finds the disk full. */
  private withRoom(write: () => void): void {
    for (let relief = FULL_DISK_RELIEF_BYTES; ; relief *= 2) {
      try {
        write();
        return;
      } catch (error) {
        if (kindOf(error) !== "no_space" || this.bytes === 0) throw error;
        this.shrinkTo(this.bytes - relief);
      }
    }
  }

  private shrinkTo(bytes: number): void {
    const goal = Math.max(0, bytes);
    for (const file of this.withUnread) {
      if (this.bytes <= goal) return;
      // From the front, since the index at the end is what the next open reads.
      const first = file.states.indexOf(State.unread);
      if (first < 0 || this.sweep(file, first, State.unread, goal) >= file.states.length) this.withUnread.delete(file);
    }
    // A map's iterator also visits what is put at its end meanwhile, so this goes round.
    for (const file of this.files.values()) {
      if (this.bytes <= goal) return;
      this.hand = file.bytes > 0 ? this.sweep(file, this.hand, State.idle, goal) : file.states.length;
      if (this.hand < file.states.length && this.files.has(file.name)) return;
      this.hand = 0;
      if (this.files.delete(file.name)) this.files.set(file.name, file);
    }
  }

  /** Evicts chunks in the state `victim` from `chunk` on, until the goal is met. Returns where it stopped. */
  private sweep(file: CacheFile, from: number, victim: number, goal: number): number {
    const { states } = file;
    let chunk = from;
    while (chunk < states.length && this.bytes > goal) {
      const first = chunk;
      const furthest = first + chunksIn(this.bytes - goal);
      while (chunk < furthest && states[chunk] === victim) chunk++;
      if (chunk > first) this.evict(file, first, chunk);
      else if (states[chunk++] === State.recent && victim === State.idle) states[first] = State.idle;
    }
    return chunk;
  }

  private evict(file: CacheFile, first: number, end: number): void {
    for (let chunk = first; chunk < end; chunk++) {
      if (file.states[chunk] !== State.absent) this.account(file, -file.roomFor(chunk, chunk + 1));
    }
    file.states.fill(State.absent, first, end);
    if (file.bytes > 0 || file.fd !== undefined) {
      this.waitForReaders();
      const markAll = (): void => {
        this.emptied(file);
        this.waitForReaders();
      };
      const punched = this.guarded(() => file.punch(this.shim, first, end, markAll));
      if (!punched) this.emptied(file);
    }
    if (file.bytes === 0 && file.fd === undefined) this.remove(file.name);
  }

  private waitForReaders(): void {
    for (const gate of this.gates) gate.waitForReader();
  }

  /** Trouble with the cache's disk is reported, and fails no read. Says whether all went well. */
  private guarded(work: () => void): boolean {
    try {
      work();
      return true;
    } catch (error) {
      this.onError(explain(`Cannot update the cache in ${this.folder}`, error));
      return false;
    }
  }
}
