import type { GuestDefaults } from "../guest/command.ts";
import type { Machine, VmmIdentity } from "../vmm/vmm.ts";

/** It also covers what the saved state silently relies on: the VMMs' devices, and the guest's link. */
export const MANIFEST_VERSION = 1;

export interface Shape extends Machine {
  diskSizeMB: number;
}

/** What every capture of a guest passes on unchanged. */
export interface Blueprint extends Shape {
  /** The version of the protocol that its agent speaks. */
  agentProtocol: number;
  /** The template's, without the sandbox's own variables. */
  defaults: GuestDefaults;
  /** The image that the template was built from. */
  image?: { reference: string; digest: string };
}

/** All that is needed, with the device state, to restore a guest. */
export interface Manifest extends Blueprint {
  version: number;
  vmm: VmmIdentity;
  /** Layer IDs, lowest first. */
  disk: string[];
  memory: string[];
}

export interface Snapshot {
  id: string;
  manifest: Manifest;
  state: Buffer;
  createdAt: number;
}

export function megabytes(count: number): number {
  return count * 2 ** 20;
}
