/** What this host's /dev/kvm can do, and so which VMMs are worth trying. */
import { ptr } from "bun:ffi";
import { closeSync, existsSync, openSync } from "node:fs";
import { Descriptor, type Shim } from "../../../native-ffi/shim/shim.ts";
import { codeOf, messageOf } from "../../base/errors.ts";
import type { VmmIdentity } from "../../db/manifest.ts";
import { readFeatures } from "./cpu-features.ts";

const KVM_CREATE_VM = 0xae01;
const KVM_GET_SUPPORTED_CPUID = 0xc008ae05;

export interface Kvm {
  /** PVM offers KVM's interface without the CPU's help. It needs a guest kernel and a Firecracker that were built for it. */
  pvm: boolean;
  /** Why it cannot be used, as far as that shows without booting a guest. */
  problem?: string;
}

export interface KvmChoice {
  vmm: "auto" | "firecracker" | "qemu";
  /** The operator's guest kernel. */
  kernel?: string;
}

export type Attempt = Pick<VmmIdentity, "kind" | "accelerator">;

export function isPvmHost(): boolean {
  return existsSync("/sys/module/kvm_pvm");
}

export function whyNotPvm({ vmm, kernel }: KvmChoice): string | undefined {
  if (vmm === "qemu") return "/dev/kvm is PVM, on which only Firecracker is tried";
  return kernel ? undefined : "/dev/kvm is PVM, which cannot run a stock guest kernel, and AENV_KERNEL names no other";
}

export function whyNoKvm(shim: Shim, choice: KvmChoice = { vmm: "auto" }): string | undefined {
  const unfit = isPvmHost() && whyNotPvm(choice);
  if (unfit) return unfit;
  try {
    using kvm = new Descriptor(openSync("/dev/kvm", "r+"));
    closeSync(shim.call("ioctl", kvm.fd, KVM_CREATE_VM, 0));
    return undefined;
  } catch (error) {
    return codeOf(error) === "ENOENT" ? "there is no /dev/kvm" : `/dev/kvm does not work (${messageOf(error)})`;
  }
}

export function examineKvm(shim: Shim, choice: KvmChoice): Kvm {
  return { pvm: isPvmHost(), problem: whyNoKvm(shim, choice) };
}

/** Undefined where KVM has no such list, as on arm64. */
export function kvmFeatures(shim: Shim): string | undefined {
  try {
    using kvm = new Descriptor(openSync("/dev/kvm", "r+"));
    return readFeatures((table) => shim.call("ioctl", kvm.fd, KVM_GET_SUPPORTED_CPUID, ptr(table)));
  } catch {
    return undefined;
  }
}

/** Best first. */
export function attemptsOn({ pvm, problem }: Kvm, { vmm }: KvmChoice): Attempt[] {
  const attempts: Attempt[] = [];
  if (!problem && vmm !== "qemu") attempts.push({ kind: "firecracker", accelerator: "kvm" });
  if (!problem && !pvm && vmm !== "firecracker") attempts.push({ kind: "qemu", accelerator: "kvm" });
  if (vmm !== "firecracker") attempts.push({ kind: "qemu", accelerator: "tcg" });
  return attempts;
}
