import { ftruncateSync } from "node:fs";
import type { Child } from "../../../native-ffi/shim/child.ts";
import { openOutput, readSavedState, SAVED_STATE } from "../output-files.ts";
import type { PageTracker } from "../page-tracker.ts";
import type { SavedVm, Vm } from "../vmm.ts";
import type { FirecrackerApi } from "./api.ts";

export const DIFF = "diff";

/**
 * Saves by Diff snapshots, aimed at tmpfs because Firecracker fsyncs them while the guest is stopped.
 * Each one clears the dirty bitmap, so the diff stays in its file until its capture is kept: a later one is written over it,
 * and the two merge.
 */
export class FirecrackerVm implements Vm {
  constructor(
    readonly process: Child,
    private readonly api: FirecrackerApi,
    private readonly folder: string,
    private readonly tracker: PageTracker,
  ) {}

  pause(): Promise<void> {
    return this.api.call("PATCH", "/vm", { state: "Paused" });
  }

  resume(): Promise<void> {
    return this.api.call("PATCH", "/vm", { state: "Resumed" });
  }

  async save(out: number): Promise<SavedVm> {
    const request = { snapshot_type: "Diff", snapshot_path: SAVED_STATE, mem_file_path: DIFF };
    await this.api.call("PUT", "/snapshot/create", request);
    return {
      state: readSavedState(this.folder),
      changes: async () => {
        using diff = openOutput(this.folder, DIFF);
        return await this.tracker.fromDump(diff.fd, out);
      },
    };
  }

  settle(kept: boolean): void {
    if (!kept) this.tracker.forget();
    // The folder goes with the process.
    if (!kept || !this.process.alive) return;
    using diff = openOutput(this.folder, DIFF);
    ftruncateSync(diff.fd);
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.process.kill();
  }
}
