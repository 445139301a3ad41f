import pino from "pino";
import { LayerFolder } from "../../src/storage/block/layer-folder.ts";
import { Layers } from "../../src/storage/catalog/layers.ts";
import { Snapshots } from "../../src/storage/catalog/snapshots.ts";
import { Templates } from "../../src/storage/catalog/templates.ts";
import { shim } from "../support/shim.ts";
import { scratchDatabase } from "./db/support.ts";

const VMM = { kind: "firecracker", version: "1.16.1", accelerator: "kvm", arch: "x64", cpu: "one" };

/** A real database and catalog. Its layers have no files. */
export function scratchCatalog() {
  const scratch = scratchDatabase();
  const { db, folder } = scratch;
  const log = pino({ level: "silent" });
  const layers = new Layers(db, new LayerFolder(shim, folder), { wasSent: () => false, release: async () => {} }, log);
  const snapshots = new Snapshots(db, layers, () => {}, log);
  return {
    db,
    log,
    layers,
    snapshots,
    templates: new Templates(db, snapshots),
    /** Adds a snapshot, and returns its ID. */
    capture(disk = []) {
      const id = Bun.randomUUIDv7();
      const manifest = { version: 1, vmm: VMM, disk, memory: [], memoryMB: 1, diskSizeMB: 1 };
      snapshots.add({ id, manifest, state: Buffer.alloc(0), createdAt: 0 });
      return id;
    },
    async [Symbol.asyncDispose]() {
      await new Promise(setImmediate);
      await layers.idle();
      scratch[Symbol.dispose]();
    },
  };
}

export const RUN = { id: "run", slot: 1, disk: "disk", drives: [] };

export function runningRecord(id, snapshotId, now = Date.now()) {
  const settings = { metadata: {}, envVars: {}, secure: true, onTimeout: "pause", timeoutSeconds: 60 };
  const unset = { alias: null, parent: null, interruption: null, captured: false, dormant: false };
  const tokens = { accessToken: `access ${id}`, trafficToken: `traffic ${id}` };
  return {
    id,
    templateId: "t",
    snapshotId,
    run: RUN,
    settings,
    startedAt: now,
    endAt: now + 60_000,
    ...unset,
    ...tokens,
  };
}
