/** What will run the guests, and how well it confines them. */
import { whyNotPvm } from "../../vm/vmm/kvm.ts";
import { type HostFacts, installing, NEEDS_ROOT, type Verdict } from "./facts.ts";

const EMULATED = "Guests are emulated: about 20 times slower, and with no security boundary";
const GET_FIRECRACKER =
  "run install.sh again, or put Firecracker's official release, with its jailer, in /usr/local/bin";
const USE_PVM =
  "set AENV_KERNEL and AENV_FIRECRACKER_BIN to a guest kernel and a Firecracker that were built for PVM, and AENV_VMM to auto";

/** A device that only root may open is taken to work. */
export function hasKvm({ kvm, root, missing, settings }: HostFacts): boolean {
  return !kvm.problem || (!root && !(kvm.pvm && whyNotPvm(settings)) && !missing.includes("/dev/kvm"));
}

function usesFirecracker(host: HostFacts): boolean {
  return hasKvm(host) && host.settings.vmm !== "qemu" && !host.firecracker.problem;
}

function gettingKvm({ missing, cpuFlags, arch }: HostFacts): string {
  const module = cpuFlags.includes("vmx") ? "kvm_intel" : cpuFlags.includes("svm") ? "kvm_amd" : undefined;
  if (!missing.includes("/dev/kvm")) return "stop any other hypervisor; in a container, run it with --privileged";
  if (module) return `sudo modprobe ${module}; in a container, run it with --privileged -v /dev:/dev`;
  if (arch === "x86_64" && !cpuFlags.includes("hypervisor")) return "turn on VT-x or AMD-V in the firmware's settings";
  return "use bare metal, or a VM with nested virtualisation";
}

export function kvm(host: HostFacts): Verdict {
  const { pvm, problem } = host.kvm;
  if (pvm && problem && !hasKvm(host))
    return { level: "warn", text: `Not usable: ${problem}. ${EMULATED}`, fix: USE_PVM };
  if (pvm) {
    const text =
      "/dev/kvm is PVM, which aenv has not been run on. Guests are emulated unless Firecracker boots AENV_KERNEL";
    return { level: "warn", text, fix: 'start the server, and see its line "Using" in the log' };
  }
  if (!problem) {
    const nested = host.cpuFlags.includes("hypervisor") ? ". It is nested, so page faults and starts cost more" : "";
    return { level: "ok", text: `/dev/kvm accepts VMs: guests run on the CPU, isolated by it${nested}` };
  }
  if (hasKvm(host)) return { ...NEEDS_ROOT, text: "/dev/kvm exists, and only root can try it" };
  return { level: "warn", text: `Not usable: ${problem}. ${EMULATED}`, fix: gettingKvm(host) };
}

export function vmm(host: HostFacts): Verdict {
  const { settings, firecracker, qemu, arch } = host;
  const { pvm } = host.kvm;
  const getFirecracker = pvm ? USE_PVM : GET_FIRECRACKER;
  if (usesFirecracker(host))
    return { level: "ok", text: `Firecracker ${firecracker.version} on ${pvm ? "PVM" : "KVM"}` };
  if (settings.vmm === "firecracker") {
    if (hasKvm(host)) return { level: "fail", text: `${firecracker.problem}`, fix: getFirecracker };
    return { level: "fail", text: "AENV_VMM is firecracker, which needs KVM", fix: "set AENV_VMM=auto to emulate" };
  }
  const preferred = hasKvm(host) && settings.vmm === "auto";
  if (qemu.problem) {
    const fix = preferred ? getFirecracker : installing(host, [`qemu-system-${arch}`]);
    return { level: "fail", text: `No VMM can run: ${preferred ? firecracker.problem : qemu.problem}`, fix };
  }
  if (!hasKvm(host)) return { level: "ok", text: `QEMU ${qemu.version}, emulating` };
  if (pvm) return { level: "warn", text: `QEMU ${qemu.version}, emulating. ${firecracker.problem}`, fix: USE_PVM };
  if (!preferred) return { level: "ok", text: `QEMU ${qemu.version} on KVM, as AENV_VMM says` };
  const text = `QEMU ${qemu.version} on KVM, which gives guests more to attack than Firecracker. ${firecracker.problem}`;
  return { level: "warn", text, fix: GET_FIRECRACKER };
}

export function guest({ settings, guestKernel: { problem }, root }: HostFacts): Verdict | undefined {
  if (!settings.kernel) return undefined;
  if (!problem) return { level: "ok", text: `Guests boot ${settings.kernel}, which the server tries when it starts` };
  return root
    ? { level: "fail", text: problem, fix: "correct AENV_KERNEL, or unset it" }
    : { ...NEEDS_ROOT, text: problem };
}

export function jailer(host: HostFacts): Verdict | undefined {
  if (!usesFirecracker(host)) return undefined;
  if (host.firecracker.jailer) return { level: "ok", text: `${host.firecracker.jailer} confines Firecracker` };
  const text = "aenv's own jail confines Firecracker, and not the jailer that its makers advise for hostile code";
  return { level: "warn", text, fix: host.settings.jailerBin === "none" ? "unset AENV_JAILER_BIN" : GET_FIRECRACKER };
}

export function cgroups({ controllers }: HostFacts): Verdict {
  const lacking = ["cpu", "memory", "pids"].filter((name) => !controllers.includes(name));
  if (lacking.length === 0) return { level: "ok", text: "Each VMM gets limits on CPU, memory and processes" };
  return {
    level: "warn",
    text: `No limits on ${lacking.join(", ")}: a VMM that a guest breaks into could starve the others`,
    fix: "sudo mount -t cgroup2 cgroup2 /sys/fs/cgroup; in a container, run it with --privileged",
  };
}
