/** At start-up: takes over the guests that an earlier server left running, and clears away all else that it left. */

import { Child } from "../../native-ffi/shim/child.ts";
import type { Shim } from "../../native-ffi/shim/shim.ts";
import { messageOf } from "../base/errors.ts";
import type { Storage } from "../block/storage.ts";
import type { Layers } from "../catalog/layers.ts";
import type { Snapshots } from "../catalog/snapshots.ts";
import type { Network } from "../network/network.ts";
import { findVmms } from "../vmm/find.ts";
import type { Jails } from "../vmm/jail.ts";
import { identityOf } from "./identity.ts";
import type { Launcher } from "./launcher.ts";
import type { SandboxRecords } from "./records.ts";
import type { Roster } from "./roster.ts";
import type { Transitions } from "./transitions.ts";

export interface RecoveryParts {
  shim: Shim;
  runs: string;
  jails: Jails;
  records: SandboxRecords;
  transitions: Transitions;
  roster: Roster;
  launcher: Launcher;
  storage: Storage;
  network: Network;
  snapshots: Snapshots;
  layers: Layers;
}

function holdVmms(shim: Shim, runs: string): Map<string, Child> {
  const held = new Map<string, Child>();
  for (const [id, pid] of findVmms(runs)) {
    try {
      held.set(id, new Child(shim, pid));
    } catch {
      // It has ended.
    }
  }
  return held;
}

export async function recover(parts: RecoveryParts): Promise<void> {
  const { runs, records, transitions, launcher, storage, snapshots, layers } = parts;
  const vmms = holdVmms(parts.shim, runs);
  const exports = await storage.exports();
  const running = records.running();
  using pins = new DisposableStack();
  for (const { run } of running) if (run?.originId) pins.use(snapshots.pin(run.originId));

  const kept = { runs: new Set<string>(), disks: new Set<string>() };
  for (const record of running) {
    const { run } = record;
    const process = run && vmms.get(run.id);
    try {
      if (!run || !process) throw new Error("its VM ended while the server was down");
      const disks = [run.disk, ...run.drives.map(({ disk }) => disk), ...(run.blank ? [run.blank] : [])];
      if (!disks.every((disk) => exports.has(disk)))
        throw new Error("the storage daemon ended while the server was down");
      const last = snapshots.manifest(record.snapshotId);
      const instance = await launcher.adopt(run, process, last, identityOf(record, last));
      transitions.track(record, instance);
      kept.runs.add(run.id);
      for (const disk of disks) kept.disks.add(disk);
    } catch (error) {
      await parts.roster.interrupt(record, messageOf(error));
    }
  }
  pins.dispose();
  for (const record of records.dormant()) transitions.track(record);

  for (const [id, process] of vmms) if (!kept.runs.has(id)) await process.kill();
  await parts.jails.sweep(kept.runs);
  await Promise.all([storage.sweep(kept.disks), parts.network.sweep()]);
  await layers.sweep(async () => new Set([...(await storage.exports()).values()].flat()));
}
