import { existsSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { findProgram } from "../../src/base/programs.ts";
import { whyNoKvm } from "../../src/vmm/select.ts";
import { localHost } from "../support/host.ts";
import { shim } from "../support/shim.ts";
import { labHost } from "./lab.ts";

const program = findProgram(process.env.AENV_FIRECRACKER_BIN ?? "firecracker");
const jailer = program && findProgram(join(dirname(program), "jailer"));
const direct = !whyNoKvm(shim);

/** Why Firecracker's tests cannot run here, if they cannot. */
export const noFirecracker = !program
  ? "there is no firecracker on the PATH or in AENV_FIRECRACKER_BIN"
  : !direct && process.arch !== "x64" && "the lab needs an x86 host";

export const noJailer = !jailer && "there is no jailer beside Firecracker";

/** Only its builds for musl, which the releases are, have filters. */
export const noSeccomp =
  program && readFileSync(program).includes("GLIBC_") ? "this build of Firecracker has no filters" : undefined;

export const noUblk = direct && !existsSync("/dev/ublk-control");

export const FIRECRACKER_ENV = { AENV_VMM: "firecracker", AENV_FIRECRACKER_BIN: direct ? program : "/bin/firecracker" };

/** This machine if it has KVM, else the lab. */
export function firecrackerHost() {
  return direct ? localHost() : labHost({ firecracker: program, ...(jailer && { jailer }) });
}
