/** Finds the VMMs that this host could run. */

import { release } from "node:os";
import { resolve } from "node:path";
import type { Shim } from "../../../native-ffi/shim/shim.ts";
import { AenvError, kindOf, messageOf } from "../../base/errors.ts";
import { findProgram } from "../../base/programs.ts";
import type { VmmIdentity } from "../../db/manifest.ts";
import { ARCH, cpuModel, QEMU_PACKAGE, QEMU_PROGRAM } from "./arch.ts";
import { type CpuTemplate, readCpuTemplate } from "./firecracker/cpu-template.ts";
import { Firecracker } from "./firecracker/driver.ts";
import { type Attempt, attemptsOn, examineKvm, isPvmHost, type KvmChoice, kvmFeatures } from "./kvm.ts";
import { firecrackerProgram, qemuProgram } from "./programs.ts";
import { Qemu } from "./qemu/driver.ts";
import { onPvm, type Vmm } from "./vmm.ts";

/** The first with free-page reporting, and with right Diff snapshots of guests over 3 GiB. */
const OLDEST_FIRECRACKER = "1.14.2";
/** These advance kvm-clock at a restore, so a guest's monotonic clock jumps. Each with the release that mends it. */
const CLOCK_JUMPS: Record<string, string> = { "1.14.2": "1.14.4", "1.14.3": "1.14.4", "1.15.0": "1.15.1" };

export interface VmmChoice extends KvmChoice {
  firecrackerBin: string;
  jailerBin?: string;
  cpuTemplate?: string;
}

async function identify(
  shim: Shim,
  kind: VmmIdentity["kind"],
  program: string,
  accelerator: VmmIdentity["accelerator"],
): Promise<VmmIdentity> {
  const output = await Bun.spawn([program, "--version"], { stderr: "ignore", timeout: 60_000 }).stdout.text();
  const version = (kind === "qemu" ? /^QEMU.* version (\d+\.\d+\.\d+)/ : /^Firecracker v(\d+\.\d+\.\d+)/m).exec(
    output,
  )?.[1];
  if (!version)
    throw new AenvError("invalid", `${program} is not ${kind}: its --version says "${output.split("\n")[0]}"`);
  const host = accelerator === "kvm" && { features: kvmFeatures(shim), kernel: /^\d+\.\d+/.exec(release())?.[0] };
  const cpu = host && isPvmHost() ? onPvm(cpuModel(accelerator)) : cpuModel(accelerator);
  return { kind, version, accelerator, arch: ARCH, cpu, ...host };
}

export async function findFirecracker(
  shim: Shim,
  name: string,
  jailer?: string,
  template?: CpuTemplate,
): Promise<Firecracker> {
  const program = findProgram(name.includes("/") ? resolve(name) : name);
  if (!program) throw new AenvError("invalid", `Firecracker was not found as "${name}". Set AENV_FIRECRACKER_BIN`);
  const identity = await identify(shim, "firecracker", program, "kvm");
  const { version } = identity;
  if (Bun.semver.order(version, OLDEST_FIRECRACKER) < 0) {
    throw new AenvError(
      "invalid",
      `${program} is version ${version}. Install ${CLOCK_JUMPS[OLDEST_FIRECRACKER]} or later`,
    );
  }
  if (CLOCK_JUMPS[version]) {
    const next = `Install ${CLOCK_JUMPS[version]}, which restores the same snapshots`;
    throw new AenvError(
      "unsupported",
      `${program} is version ${version}, whose guests' clocks jump at a restore. ${next}`,
    );
  }
  const confined = await firecrackerProgram(program, jailer);
  return new Firecracker(shim, confined, { ...identity, ...(template && { cpuTemplate: template.id }) }, template);
}

export async function findQemu(shim: Shim, accelerator: VmmIdentity["accelerator"]): Promise<Qemu> {
  const program = findProgram(QEMU_PROGRAM);
  if (!program) throw new AenvError("invalid", `${QEMU_PROGRAM} was not found. Install the package ${QEMU_PACKAGE}`);
  const [needed, identity] = await Promise.all([
    qemuProgram(program, accelerator),
    identify(shim, "qemu", program, accelerator),
  ]);
  return new Qemu(shim, needed, identity);
}

/** The VMMs to try, best first, and why better ones are out. Throws if there is none. */
export async function candidateVmms(shim: Shim, choice: VmmChoice): Promise<{ vmms: Vmm[]; passedOver: string[] }> {
  const kvm = examineKvm(shim, choice);
  const noKvm = kvm.problem;
  const template = choice.cpuTemplate === undefined ? undefined : await readCpuTemplate(choice.cpuTemplate);
  const attempts = attemptsOn(kvm, choice);
  const find = ({ kind, accelerator }: Attempt): Promise<Vmm> =>
    kind === "qemu"
      ? findQemu(shim, accelerator)
      : findFirecracker(shim, choice.firecrackerBin, choice.jailerBin, template);

  const vmms: Vmm[] = [];
  const passedOver = new Set(noKvm ? [noKvm] : []);
  for (const attempt of attempts) {
    await find(attempt).then(
      (vmm) => vmms.push(vmm),
      (error: unknown) => {
        // This host may have snapshots of that Firecracker's, which going on with QEMU would strand.
        if (attempt === attempts[0] && kindOf(error) === "unsupported") throw error;
        if (vmms.length === 0) passedOver.add(messageOf(error));
      },
    );
  }
  if (vmms.length > 0) return { vmms, passedOver: [...passedOver] };
  const hint = noKvm && choice.vmm === "firecracker" ? ". Firecracker needs KVM: set AENV_VMM=auto to emulate" : "";
  throw new AenvError("invalid", `No VMM can run here: ${[...passedOver].join("; ")}${hint}`);
}
