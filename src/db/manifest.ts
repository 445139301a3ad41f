/** What a snapshot consists of, as the database and the store keep it. A new field must be optional. */

/** It also covers what the saved state silently relies on: the VMMs' devices, and the guest's link. */
export const MANIFEST_VERSION = 1;

/** What a snapshot was taken on. */
export interface VmmIdentity {
  kind: "firecracker" | "qemu";
  version: string;
  accelerator: "kvm" | "tcg";
  arch: string;
  cpu: string;
  /** On KVM: the CPU's features that it offers guests, as words of hex digits in the order of `FEATURE_WORDS`. */
  features?: string;
  /** On KVM: the host kernel's major and minor version. */
  kernel?: string;
  /** Firecracker's CPU template that the guest booted with: its name, or a digest of its file. */
  cpuTemplate?: string;
}

export interface Machine {
  cpuCount: number;
  memoryMB: number;
}

/** What commands and file calls get unless they ask for something else. */
export interface GuestDefaults {
  user: string;
  /** Without one, the user's home. */
  workdir?: string;
  env: Record<string, string>;
}

/** How a guest shows one of its further disks. */
export interface Mount {
  /** The disk's number. */
  device: number;
  mountPath: string;
  /** The folder of the disk that is shown. Empty for all of it. */
  subPath: string;
  readOnly: boolean;
}

export interface Shape extends Machine {
  diskSizeMB: number;
}

/** What every capture of a guest passes on unchanged. */
export interface GuestConfig extends Shape {
  /** The version of the protocol that its agent speaks. */
  agentProtocol: number;
  /** The template's, without the sandbox's own variables. */
  defaults: GuestDefaults;
  /** How many of the lowest disk layers are the template's, which other stacks share and compaction leaves alone. */
  sharedLayers?: number;
  /** The template whose build it is, or comes from. */
  templateId?: string;
  /** The image that the template was built from. */
  image?: { reference: string; digest: string };
  /** The shared layer of `disk` that has its kernel's modules, and how far they extend the disk beyond `diskSizeMB`. */
  modules?: { layer: string; sizeMB: number };
  /** The path of the image's own init, which is started at every boot. */
  init?: string;
  /** What runs as root at every later boot, with `defaults`. It is what brings a Compose stack up again. */
  bootCommand?: string[];
  /** Its disks have rate limits, which Firecracker's state keeps. */
  throttled?: boolean;
  /** Its sandbox's, for the operator's extension. */
  extensionParams?: Record<string, unknown>;
}

/** The image that a drive was converted from. */
export interface DriveSource {
  /** What the user calls the drive. */
  id?: string;
  reference: string;
  digest: string;
  /** Of its filesystem. The disk may be larger. */
  sizeMB: number;
}

/** A disk other than the root: an attached drive, or a volume. */
export interface Drive extends Mount {
  sizeMB: number;
  layers: string[];
  sharedLayers: number;
  source?: DriveSource;
  /** The volume that it came from, as of which save, and for which guest. In any other it is a private copy. */
  volume?: { id: string; revision: number; holder: string };
}

/** All that is needed, with the device state, to restore a guest. */
export interface Manifest extends GuestConfig {
  version: number;
  vmm: VmmIdentity;
  /** Layer IDs, lowest first. */
  disk: string[];
  memory: string[];
  /** The top layer of the memory file that its guest mapped. A restore may map the same, if `memory` still has it. */
  memoryBase?: string;
  drives?: Drive[];
  /** Its disks were saved without the guest's help, as after a power cut. They are repaired when they boot. */
  unflushed?: boolean;
}

export interface Snapshot {
  id: string;
  manifest: Manifest;
  state: Buffer;
  createdAt: number;
}

/** One of a manifest's stacks. `layers` is the manifest's own array. */
export interface ManifestStack {
  layers: string[];
  bytes: number;
  /** How many of its lowest layers compaction must leave alone. */
  shared: number;
}

/** A base that is deeper than this is compacted like any other layer, so that no stack grows without end. */
const MAX_BASE_DEPTH = 32;

function sharedMemoryLayers({ memory, memoryBase = "" }: Manifest): number {
  const depth = memory.indexOf(memoryBase) + 1;
  return depth > 0 && depth <= MAX_BASE_DEPTH ? depth : 1;
}

/** Storage, upload and compaction know a manifest's layers only through this. */
export function stacksOf(manifest: Manifest): ManifestStack[] {
  return [
    { layers: manifest.disk, bytes: rootDiskBytes(manifest), shared: manifest.sharedLayers ?? 0 },
    { layers: manifest.memory, bytes: megabytes(manifest.memoryMB), shared: sharedMemoryLayers(manifest) },
    ...(manifest.drives ?? []).map(({ layers, sizeMB, sharedLayers }) => ({
      layers,
      bytes: megabytes(sizeMB),
      shared: sharedLayers,
    })),
  ];
}

export function rootDiskBytes({ diskSizeMB, modules }: Pick<GuestConfig, "diskSizeMB" | "modules">): number {
  return megabytes(diskSizeMB + (modules?.sizeMB ?? 0));
}

export function layersOf(manifest: Manifest): string[] {
  return [...new Set(stacksOf(manifest).flatMap(({ layers }) => layers))];
}

export function megabytes(count: number): number {
  return count * 2 ** 20;
}
