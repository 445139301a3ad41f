/** What may be asked of a Firecracker, which depends on its release, on the architecture and on the kind of KVM. */
import type { VmmIdentity } from "../../../db/manifest.ts";
import { isOnPvm, release } from "../vmm.ts";

/**
 * The releases whose source was checked for two things. On x86, a load reads nothing of the guest's memory, and writes only
 * its system pages. A snapshot's state is complete before its memory file is opened.
 */
const CHECKED_RELEASES: string[] = ["1.16"];

export interface Abilities {
  /**
   * Whether pages may be written into its memory after a load. Not on arm64, where a load reads the interrupt controller's
   * tables from memory, and the system pages hold each vCPU's stolen time, which would go backwards.
   */
  patches: boolean;
  /** Whether KVM's log of dirty pages is known to be complete. */
  tracksPages: boolean;
  /** Whether the shim knows how to set back its guests' clocks. */
  setsClocks: boolean;
}

export function abilitiesOf(identity: VmmIdentity): Abilities {
  const pvm = isOnPvm(identity);
  const usual = !pvm && identity.arch === "x86_64";
  return {
    patches: usual && CHECKED_RELEASES.includes(release(identity.version)),
    tracksPages: !pvm,
    setsClocks: usual,
  };
}
