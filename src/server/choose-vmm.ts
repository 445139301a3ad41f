import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { AenvError, messageOf } from "../base/errors.ts";
import { candidateVmms } from "../vm/vmm/select.ts";
import { describeVmm, isOnPvm, type Vmm } from "../vm/vmm/vmm.ts";
import { type ProbeParts, probe } from "./probe.ts";

/** The best VMM that works. The choice is remembered while sandboxes run, since they must be adopted by the same one. */
export async function chooseVmm(parts: ProbeParts): Promise<Vmm> {
  const { vmms, passedOver } = await candidateVmms(parts.shim, parts.config);
  const { kernel } = parts.config;
  const memo = join(parts.home.runtime, "vmm");
  const keyOf = ({ identity }: Vmm): string => `${identity.kind} ${identity.accelerator}`;
  let chosen = existsSync(memo) ? vmms.find((vmm) => keyOf(vmm) === readFileSync(memo, "utf8")) : undefined;
  for (const vmm of chosen ? [] : vmms) {
    try {
      // The last one has no alternative, and the first template's boot tests it, unless that was with another kernel.
      if (vmm !== vmms.at(-1) || kernel) await probe(vmm, parts);
      chosen = vmm;
      break;
    } catch (error) {
      passedOver.push(`${describeVmm(vmm.identity)} failed: ${messageOf(error)}`);
    }
  }
  if (!chosen) {
    const pvm = vmms.some(({ identity }) => isOnPvm(identity)) ? "CONFIG_PVM_GUEST, " : "";
    const next = `It must have ${pvm}virtio-mmio, virtio-blk, virtio-net, ext4 and cgroup2 built in`;
    throw new AenvError(
      "invalid",
      `AENV_KERNEL names ${kernel}, which no VMM can run here: ${passedOver.join("; ")}. ${next}`,
    );
  }
  const vmm = chosen;
  writeFileSync(memo, keyOf(vmm));
  parts.log.info(`Using ${describeVmm(vmm.identity)}${passedOver.length > 0 ? `, as ${passedOver.join("; ")}` : ""}`);
  if (vmm.identity.kind === "firecracker") {
    parts.log.info(`Firecracker is confined by ${vmm.program.jailer ?? "the built-in jail, without its jailer"}`);
  }
  if (vmm.identity.accelerator === "tcg") {
    parts.log.warn("Emulation runs guest code about 20 times slower than KVM, and is not a security boundary");
  }
  return vmm;
}
