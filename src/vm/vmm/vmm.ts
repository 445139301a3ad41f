/** The seam between aenv and a virtual machine monitor. tests/e2e/lifecycle.ts is the suite for every driver. */

import type { Child } from "../../../native-ffi/shim/child.ts";
import type { Machine, VmmIdentity } from "../../db/manifest.ts";
import type { DiskRates } from "../../db/sandbox.ts";
import { missingFeatures } from "./cpu-features.ts";

export interface Program {
  path: string;
  /** The host's files, folders and devices that it cannot run without, itself included. */
  needs: string[];
  /** Firecracker's jailer, which then provides those. */
  jailer?: string;
}

export interface Launch {
  program: Program;
  args: string[];
  machine: Machine;
  /** Files to make in its folder, empty, for it to read and write. */
  files: string[];
  /** Its descriptors from 3 on. */
  descriptors?: number[];
}

/** Where a VM runs. */
export interface VmSite {
  /** A folder of its own on tmpfs, and the VMM's working directory. */
  folder: string;
  /** How many disks the folder holds, each as `diskFile` names it. A restore needs as many as the boot had. */
  disks: number;
  /** Starts the VMM, in a network namespace that holds the tap device. */
  start(launch: Launch): Promise<Child>;
  /** From now on the VMM can make, remove and replace no file. Must come before any guest runs. */
  seal(): void;
}

/** Disk 0 is the root. Every guest then has these spares, so that it can mount volumes and drives without hot-plug. */
export const SPARE_DISKS = 4;
export const SPARE_DISK_MB = 65536;
/** The drives of a cold start come after the spares. Each device takes one of Firecracker's few interrupt lines. */
export const MAX_DRIVES = 8;

/** Snapshots remember this relative path. */
export function diskFile(device: number): string {
  return `disk${device}`;
}

export interface BootFiles {
  kernel: string;
  initramfs: string;
}

/** A file on the host's disk that one VMM can write. */
export interface ScratchFile {
  /** As the VMM knows it. */
  name: string;
  path: string;
  /** Makes it, unless it exists. */
  provide(): Promise<void>;
}

/** Where a VMM that dumps its pages before they are copied may put them. */
export interface DumpSpace {
  /** A dump that may be larger than this goes to the file, and not to tmpfs. */
  memoryBytes: number;
  file: ScratchFile;
}

export interface SavedVm {
  /** The CPUs and devices, without memory. */
  state: Uint8Array;
  /** If there is one, the guest must stay paused until it has settled. */
  copying?: Promise<unknown>;
  /** Finishes writing the changed pages and lists them. The guest may be running again by then. */
  changes(): Promise<Uint32Array>;
}

/** Pages that are written over a memory file's, in one process alone. */
export interface MemoryPatch {
  /** Their numbers, as src/storage/block/patch.ts lists them. */
  pages: Uint32Array;
  /** The file that has them, and where the first is. */
  fd: number;
  dataAt: number;
}

/** A VMM process with a guest in it. Disposing kills it. */
export interface Vm extends AsyncDisposable {
  readonly process: Child;
  /** Returns once the vCPUs have stopped. Both do nothing if the guest is in that state already. */
  pause(): Promise<void>;
  resume(): Promise<void>;
  /** Resumes a guest so that its monotonic clocks go on from where they were at its pause, as after a restore. */
  wake(): Promise<void>;
  /** False once this host is known not to allow that. */
  readonly canWake: boolean;
  /**
   * Needs a paused guest. Once it returns, every write that the guest saw complete has reached the disk file.
   * Appends to `out` the pages changed since the last save that was kept.
   */
  save(out: number, space: DumpSpace): Promise<SavedVm>;
  /** Opens a disk's file anew, after another of the same size has taken its name. The guest must not be using the disk. */
  reopenDisk(device: number): Promise<void>;
  /** Replaces the rate limits of one disk. */
  limitDisk(device: number, rates: DiskRates): Promise<void>;
  /** If it dumps its pages: the most that the next save will dump, and what its dump on tmpfs holds now. */
  dumpBytes?(): { next: number; held: number };
  /** Must follow every `save`, failed or not. Unless it was `kept`, the next save repeats its pages. */
  finishSave(kept: boolean): void | Promise<void>;
}

/** A VMM process that has done all that it can before it knows its snapshot. */
export interface IdleVmm {
  readonly process: Child;
  /** Continues a saved guest on the disks that are now in its folder. `memory` is mapped privately, and never written. */
  load(memory: string, state: Uint8Array, patch?: MemoryPatch): Promise<Vm>;
}

export interface Vmm {
  readonly identity: VmmIdentity;
  readonly program: Program;
  /** Whether a load can be given a patch. */
  readonly takesPatches: boolean;
  /** Starts a kernel, with any `extraArguments` after its own. The guest is not up yet when this returns. */
  boot(site: VmSite, machine: Machine, files: BootFiles, extraArguments?: string): Promise<Vm>;
  spawn(site: VmSite, machine: Machine): Promise<IdleVmm>;
  /** Takes over a VMM that an earlier server started. */
  adopt(folder: string, machine: Machine, process: Child): Promise<Vm>;
}

const PVM_MARK = "/PVM";

/**
 * PVM's guests run only on PVM, and the reverse. The mark goes on the CPU's vendor, which every release of aenv compares,
 * even under a CPU template.
 */
export function onPvm(cpu: string): string {
  return cpu.replace(/^\S*/, (vendor) => vendor + PVM_MARK);
}

export function isOnPvm({ cpu }: VmmIdentity): boolean {
  return cpu.includes(PVM_MARK);
}

export function describeVmm(identity: VmmIdentity): string {
  const { kind, version, accelerator } = identity;
  const name = kind === "qemu" ? "QEMU" : "Firecracker";
  const runs = accelerator === "tcg" ? "with an emulated CPU" : isOnPvm(identity) ? "on PVM" : "on KVM";
  return `${name} ${version} ${runs}`;
}

/** Its major and minor version. */
export function release(version: string): string {
  return version.split(".").slice(0, 2).join(".");
}

function vendorOf({ cpu }: VmmIdentity): string | undefined {
  return cpu.split(" ")[0];
}

/** Why `host` cannot restore what was saved on `origin`, if it cannot. */
export function whyIncompatible(origin: VmmIdentity, host: VmmIdentity): string | undefined {
  const order = Bun.semver.order(`${release(host.version)}.0`, `${release(origin.version)}.0`);
  // QEMU reads the state of its earlier versions. Firecracker's format changes with most releases.
  const readable = host.kind === "qemu" ? order >= 0 : order === 0;
  const runsAlike = origin.accelerator === host.accelerator && isOnPvm(origin) === isOnPvm(host);
  if (origin.kind !== host.kind || !runsAlike || !readable) {
    return `it was taken with ${describeVmm(origin)}, and this host runs ${describeVmm(host)}`;
  }
  if (origin.kernel && host.kernel && Bun.semver.order(`${host.kernel}.0`, `${origin.kernel}.0`) < 0) {
    return `it was taken on a host with Linux ${origin.kernel}, and this one has the older ${host.kernel}`;
  }
  // A template hides what sets one model of a vendor's apart from another.
  const alike = origin.cpuTemplate && origin.cpuTemplate === host.cpuTemplate && vendorOf(origin) === vendorOf(host);
  if (origin.arch !== host.arch || (origin.cpu !== host.cpu && !alike)) {
    return `it was taken on ${origin.cpu} (${origin.arch}), and this host has ${host.cpu} (${host.arch})`;
  }
  const missing = !alike && origin.features && host.features && missingFeatures(origin.features, host.features);
  return missing ? `it was taken on a CPU with features that this host's lacks (${missing})` : undefined;
}
