import type { Kvm } from "../../vm/vmm/kvm.ts";
import type { VmmChoice } from "../../vm/vmm/select.ts";
import type { KsmState } from "../host/ksm.ts";
import type { LowLimit } from "../host/limits.ts";
import type { UdevState } from "../host/udev.ts";

export interface DoctorSettings extends VmmChoice {
  blockExport: "auto" | "ublk" | "fuse";
  homePath: string;
  pageMerging: "on" | "off";
  store?: string;
}

/** All that the findings are drawn from. A `problem` is missing where a thing works. */
export interface HostFacts {
  settings: DoctorSettings;
  root: boolean;
  arch: string;
  /** As `uname -r` prints it. */
  kernel: string;
  pageBytes: number;
  packageManager?: "apt-get" | "dnf";
  /** Those of the programs and devices that aenv uses which are absent. */
  missing: string[];
  cpuFlags: string[];
  kvm: Kvm;
  /** What is wrong with the file that AENV_KERNEL names. */
  guestKernel: { problem?: string };
  firecracker: { version?: string; jailer?: string; problem?: string };
  qemu: { version?: string; problem?: string };
  ioUringDisabled: boolean;
  /** The cgroup controllers that could limit a VMM. */
  controllers: string[];
  /** Whether cgroups have `favordynmods`, and whether they could get it without a reboot. */
  cgroupMoves: { favoured: boolean; remountable: boolean };
  /** KVM's parameter, on x86, and whether this CPU may need it. */
  nxHugePages: { setting?: string; needed: boolean };
  lowLimits: (LowLimit & { raisable: boolean })[];
  udev: UdevState | "read-only";
  ksm: KsmState;
  /** Only root can try it. */
  nftables: { problem?: string };
  freeBytes: number;
  store: { url: string; inHome: boolean; problem?: string };
}

export interface Finding {
  topic: string;
  /** `fail` stops the server, `warn` costs speed or safety, and `skip` could not be checked. */
  level: "ok" | "warn" | "fail" | "skip";
  text: string;
  fix?: string;
}

/** A finding before it has its topic. */
export type Verdict = Omit<Finding, "topic">;

export const NEEDS_ROOT: Verdict = { level: "skip", text: "Only root can check this", fix: "sudo aenv doctor" };

/** Each program's package: for apt, and for dnf. */
export const PACKAGES: Record<string, [apt: string, dnf: string]> = {
  ip: ["iproute2", "iproute"],
  nft: ["nftables", "nftables"],
  mke2fs: ["e2fsprogs", "e2fsprogs"],
  blockdev: ["util-linux", "util-linux"],
  "qemu-system-x86_64": ["qemu-system-x86", "qemu-system-x86-core"],
  "qemu-system-aarch64": ["qemu-system-arm", "qemu-system-aarch64-core"],
};

export function installing({ packageManager }: HostFacts, programs: string[]): string {
  const names = programs.map((program) => PACKAGES[program]?.[packageManager === "dnf" ? 1 : 0]).join(" ");
  return packageManager ? `sudo ${packageManager} install ${names}` : `install the packages ${names}`;
}

export function kernelIsAtLeast({ kernel }: HostFacts, wanted: string): boolean {
  return Bun.semver.order(`${/^\d+\.\d+/.exec(kernel)?.[0] ?? wanted}.0`, `${wanted}.0`) >= 0;
}
