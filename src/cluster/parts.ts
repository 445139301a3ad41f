import { layersOf, type Manifest } from "../db/manifest.ts";
import type { SandboxSettings } from "../db/sandbox.ts";
import type { Diffs } from "../sandbox/diffs.ts";
import type { Lifecycle } from "../sandbox/lifecycle.ts";
import type { CoreParts } from "../sandbox/parts.ts";
import type { Sandboxes } from "../sandbox/sandboxes.ts";
import type { Steps } from "../sandbox/steps.ts";
import type { Takeover } from "../sandbox/takeover.ts";
import type { DriveImages } from "../template/drive-images.ts";
import type { OnDemand } from "../template/on-demand.ts";
import type { Etcd } from "./etcd/etcd.ts";
import type { Membership } from "./membership.ts";
import type { Owners } from "./owners.ts";
import type { Peers } from "./peers.ts";
import type { Need } from "./placement.ts";

/** The parts of its own server that a node's cluster code works on. */
export interface LocalNode
  extends CoreParts<
    | "db"
    | "records"
    | "supervisor"
    | "events"
    | "layers"
    | "blockExports"
    | "objects"
    | "snapshots"
    | "templates"
    | "syncState"
    | "storeSync"
    | "variants"
    | "mounts"
    | "admission"
    | "quotas"
    | "history"
    | "log"
  > {
  lifecycle: Lifecycle;
  sandboxes: Sandboxes;
  takeover: Takeover;
  steps: Steps;
  diffs: Diffs;
  onDemand: OnDemand;
  driveImages: DriveImages;
}

/** This node's connection to the cluster. */
export interface Connection {
  /** This node's ID. */
  self: string;
  etcd: Etcd;
  membership: Membership;
  owners: Owners;
  peers: Peers;
}

export type ClusterParts<Needed extends keyof LocalNode = never> = Connection & { node: Pick<LocalNode, Needed> };

/** Whether a node of 0.1.0 would ignore any of these. */
export function isRecent(settings: Partial<SandboxSettings>): boolean {
  const { project, priority, diskMBps, diskIops, networkMBps, keepSteps, extensionParams } = settings;
  return [project, priority, diskMBps, diskIops, networkMBps, keepSteps, extensionParams].some(Boolean);
}

export function needOf(manifest: Manifest, settings: Partial<SandboxSettings> = {}): Need {
  const { vmm, memory } = manifest;
  return {
    vmm: memory.length > 0 ? vmm : undefined,
    arch: vmm.arch,
    layers: layersOf(manifest),
    // Nor does it know the part of a disk that has the kernel's modules.
    createOptions: isRecent(settings) || manifest.modules !== undefined,
  };
}
