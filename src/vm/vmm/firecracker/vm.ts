import { ftruncate, ftruncateSync, statSync } from "node:fs";
import { basename, dirname, join } from "node:path";
import { promisify } from "node:util";
import type { Child } from "../../../../native-ffi/shim/child.ts";
import type { Descriptor } from "../../../../native-ffi/shim/shim.ts";
import { AenvError, messageOf } from "../../../base/errors.ts";
import { megabytes } from "../../../db/manifest.ts";
import type { DiskRates } from "../../../db/sandbox.ts";
import { openOutput, readSavedState, SAVED_STATE } from "../output-files.ts";
import type { PageTracker } from "../page-tracker.ts";
import { PAGE, type Region } from "../ram-regions.ts";
import { type DumpSpace, diskFile, type SavedVm, type ScratchFile, type Vm } from "../vmm.ts";
import type { FirecrackerApi } from "./api.ts";
import type { GuestClocks } from "./clocks.ts";
import type { DirtyEstimate } from "./dirty-estimate.ts";
import { FreedMemory } from "./freed-memory.ts";

export const DIFF = "diff";
const NO_MEMORY_FILE = /open on the memory backing file: Is a directory/;

type Diff = Pick<ScratchFile, "name" | "path">;

/** Firecracker gives a file its length with the first Diff, and `finishSave` takes that away again. */
function isInUse({ path }: Diff): boolean {
  return (statSync(path, { throwIfNoEntry: false })?.size ?? 0) > 0;
}

function open({ path }: Diff): Descriptor {
  return openOutput(dirname(path), basename(path));
}

export interface FirecrackerVmParts {
  process: Child;
  api: FirecrackerApi;
  folder: string;
  tracker: PageTracker;
  dirty: DirtyEstimate;
  clocks: GuestClocks;
  tracksPages: boolean;
  /** Where its guest's memory is, if that is known. */
  regions?: Region[];
}

/**
 * Saves by Diff snapshots, aimed at tmpfs if there is room, because Firecracker fsyncs them while the guest is stopped.
 * Each one clears the dirty bitmap, so the diff stays in its file until its capture is kept: a later one is written over it,
 * and the two merge. When a Diff would be mostly freed pages, the pages are read from the process instead.
 *
 * Without dirty tracking, a Diff would leave out the pages that are in swap. The process is then always read, or for a guest
 * that was booted, whose place in the process is unknown, a Full snapshot takes the place of the Diff.
 */
export class FirecrackerVm implements Vm {
  readonly process: Child;
  private readonly api: FirecrackerApi;
  private readonly folder: string;
  private readonly tracker: PageTracker;
  private readonly dirty: DirtyEstimate;
  private readonly freed: FreedMemory;
  private lastDiff: Diff | undefined;
  private pausedAt = 0;

  constructor(private readonly parts: FirecrackerVmParts) {
    ({ process: this.process, api: this.api, folder: this.folder, tracker: this.tracker, dirty: this.dirty } = parts);
    this.freed = new FreedMemory(parts.process.pid);
  }

  async pause(): Promise<void> {
    await this.api.call("PATCH", "/vm", { state: "Paused" });
    this.pausedAt = performance.now();
  }

  get canWake(): boolean {
    return this.parts.clocks.settable;
  }

  async wake(): Promise<void> {
    await this.parts.clocks.setBack(this.pausedAt);
    await this.resume();
  }

  resume(): Promise<void> {
    return this.api.call("PATCH", "/vm", { state: "Resumed" });
  }

  reopenDisk(device: number): Promise<void> {
    const name = diskFile(device);
    return this.api.call("PATCH", `/drives/${name}`, { drive_id: name, path_on_host: name });
  }

  /** An empty bucket stands for no limit. */
  limitDisk(device: number, { diskMBps = 0, diskIops = 0 }: DiskRates): Promise<void> {
    const name = diskFile(device);
    const bucket = (size: number): object => ({ size, refill_time: 1000 });
    const limiter = { bandwidth: bucket(megabytes(diskMBps)), ops: bucket(diskIops) };
    return this.api.call("PATCH", `/drives/${name}`, { drive_id: name, rate_limiter: limiter });
  }

  dumpBytes(): { next: number; held: number } {
    const held = 512 * (statSync(this.onTmpfs.path, { throwIfNoEntry: false })?.blocks ?? 0);
    return { next: this.readable ? 0 : this.nextDumpBytes, held };
  }

  async save(out: number, space: DumpSpace): Promise<SavedVm> {
    const regions = this.readable;
    if (regions) return this.saveFromProcess(regions, out);
    const diff = await this.chooseDiff(space);
    this.lastDiff = diff;
    const request = { snapshot_type: this.snapshotType, snapshot_path: SAVED_STATE, mem_file_path: diff.name };
    await this.api.call("PUT", "/snapshot/create", request);
    this.dirty.restart();
    this.freed.noteDiff();
    return {
      state: readSavedState(this.folder),
      changes: async () => {
        using file = open(diff);
        return await this.tracker.fromDump(file.fd, out);
      },
    };
  }

  async finishSave(kept: boolean): Promise<void> {
    if (!kept) this.tracker.forget();
    // Its files go with the process.
    if (!kept || !this.lastDiff || !this.process.alive) return;
    using file = open(this.lastDiff);
    await promisify(ftruncate)(file.fd);
    this.lastDiff = undefined;
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.process.kill();
  }

  private get onTmpfs(): Diff {
    return { name: DIFF, path: join(this.folder, DIFF) };
  }

  private get snapshotType(): "Diff" | "Full" {
    return this.parts.tracksPages ? "Diff" : "Full";
  }

  private get nextDumpBytes(): number {
    return this.parts.tracksPages ? this.dirty.bytes() : this.tracker.pages * PAGE;
  }

  /** Its regions, if the next save should read them. A Diff that was not kept has to be finished first. */
  private get readable(): Region[] | undefined {
    const { regions, tracksPages } = this.parts;
    if (!tracksPages) return regions;
    return regions && !this.lastDiff && this.freed.outweighsReading ? regions : undefined;
  }

  /** Firecracker cannot be asked for its state alone. But it writes that first, and then fails to open a folder. */
  private async saveFromProcess(regions: Region[], out: number): Promise<SavedVm> {
    using earlier = openOutput(this.folder, SAVED_STATE);
    ftruncateSync(earlier.fd);
    const request = { snapshot_type: this.snapshotType, snapshot_path: SAVED_STATE, mem_file_path: "." };
    await this.api.call("PUT", "/snapshot/create", request).catch((error: unknown) => {
      if (!NO_MEMORY_FILE.test(messageOf(error))) throw error;
    });
    const state = readSavedState(this.folder);
    if (state.length === 0) throw new AenvError("internal", "Firecracker saved no state");
    this.freed.noteReading();
    const copying = this.tracker.fromProcess(this.process.pid, regions, out);
    return { state, copying, changes: () => copying };
  }

  private async chooseDiff({ memoryBytes, file }: DumpSpace): Promise<Diff> {
    const unkept = [this.onTmpfs, file].find(isInUse);
    if (unkept) return unkept;
    if (this.nextDumpBytes <= memoryBytes) return this.onTmpfs;
    await file.provide();
    return file;
  }
}
