/** Every fact about guests and VMMs that depends on the CPU architecture. */

import { readFileSync } from "node:fs";
import type { VmmIdentity } from "../../db/manifest.ts";

type Accelerator = VmmIdentity["accelerator"];

const X86: boolean = process.arch === "x64";

export const ARCH: string = X86 ? "x86_64" : "aarch64";
export const QEMU_PROGRAM: string = `qemu-system-${ARCH}`;
export const QEMU_PACKAGE: string = X86 ? "qemu-system-x86" : "qemu-system-arm";
/** A guest-physical address that is plain RAM, and its offset in the memory file. */
export const RAM_PROBE: { address: number; offset: number } = X86
  ? { address: 0x100000, offset: 0x100000 }
  : { address: 0x40000000, offset: 0 };
/** The pages in which Firecracker tells an x86 guest that it was restored. The guest's kernel keeps nothing there. */
export const SYSTEM_PAGES: { first: number; count: number } = { first: 0x9f, count: 0xe0 - 0x9f };
/** What Firecracker reads of the host's CPU. */
export const CPU_DESCRIPTION: string[] = X86 ? [] : ["/sys/devices/system/cpu/cpu0"];

function cpuinfo(field: string): string {
  return new RegExp(`^${field}\\s*: (.*)$`, "im").exec(readFileSync("/proc/cpuinfo", "utf8"))?.[1] ?? "";
}

/** An emulated x86 guest reads the host's time-stamp counter, whose rate the kernel reports as half its BogoMIPS. */
function tscKilohertz(): number {
  return Math.round(Number(cpuinfo("bogomips")) * 500);
}

/** As much of the host's CPU as a snapshot depends on. The first word is the vendor. */
export function cpuModel(accelerator: Accelerator): string {
  if (accelerator === "tcg")
    return X86 ? `an emulated CPU at ${(tscKilohertz() / 1e6).toFixed(1)} GHz` : "an emulated CPU";
  if (!X86) return `implementer-${cpuinfo("CPU implementer")} part ${cpuinfo("CPU part")}`;
  return `${cpuinfo("vendor_id")} family ${cpuinfo("cpu family")} model ${cpuinfo("model")}`;
}

/** Snapshots depend on these: a change needs a new manifest version. */
export function qemuMachine(accelerator: Accelerator): { machine: string; cpu: string } {
  // Five-level page tables only slow emulation down. On arm64, `max` and plain `virt` change with each version of QEMU.
  const emulated = X86 ? "max,la57=off" : "neoverse-n1";
  return {
    machine: X86 ? "microvm,acpi=on" : "virt-7.1,gic-version=max",
    cpu: accelerator === "kvm" ? "host" : emulated,
  };
}

export function kernelCommandLine({ kind, accelerator }: VmmIdentity): string {
  const words = [
    `console=${!X86 && kind === "qemu" ? "ttyAMA0" : "ttyS0"} loglevel=3 panic=-1 pci=off nowatchdog cryptomgr.notests`,
    // A page that the guest frees may come back with old bytes, and a huge page makes one write cost 2 MiB.
    "init_on_free=0 transparent_hugepage=madvise swiotlb=noforce",
    // Free runs of 128 KiB go back to the host. The default of 2 MiB leaves much of a dropped page cache behind.
    "page_reporting.page_reporting_order=5",
    // Every modprobe reads these. The first allows 262,144 tracked connections. The rest are a distribution's usual ones.
    "nf_conntrack.hashsize=32768 dummy.numdummies=0 ifb.numifbs=0 bonding.max_bonds=0",
  ];
  if (X86) words.push(`reboot=${kind === "qemu" ? "t" : "k"} i8042.noaux i8042.nomux i8042.dumbkbd`);
  if (accelerator === "tcg") words.push("mitigations=off");
  // Calibrating timers against an emulated clock can spin for ever.
  if (X86 && accelerator === "tcg") words.push(`tsc_early_khz=${tscKilohertz()} tsc=reliable no_timer_check`);
  // QEMU 7.2's emulated cmpxchg16b can leave garbage in the flags, and an interrupt just then is a double fault. The
  // kernel uses it in every allocation, and does well without. Programs still see it.
  if (X86 && accelerator === "tcg") words.push("clearcpuid=cx16");
  return words.join(" ");
}
