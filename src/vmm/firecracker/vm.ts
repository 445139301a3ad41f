import { openSync, readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import type { Child } from "../../../native-ffi/shim/child.ts";
import { Descriptor } from "../../../native-ffi/shim/shim.ts";
import type { PageTracker } from "../page-tracker.ts";
import type { SavedVm, Vm } from "../vmm.ts";
import type { FirecrackerApi } from "./api.ts";

const SAVED_STATE = "saved-state";
const DIFF = "diff";

/**
 * Saves by Diff snapshots, aimed at tmpfs because Firecracker fsyncs them while the guest is stopped.
 * Each one clears the dirty bitmap, so the diff file stays until its capture is kept: a later one is written over it,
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
      state: readFileSync(join(this.folder, SAVED_STATE)),
      changes: async () => {
        using diff = new Descriptor(openSync(join(this.folder, DIFF), "r"));
        return await this.tracker.fromDump(diff.fd, out);
      },
    };
  }

  settle(kept: boolean): void {
    if (kept) rmSync(join(this.folder, DIFF), { force: true });
    else this.tracker.forget();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.process.kill();
  }
}
