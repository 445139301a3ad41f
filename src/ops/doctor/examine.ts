/** Gathers the facts of this host. It leaves nothing behind. */

import { accessSync, constants, existsSync, readFileSync, statfsSync, statSync } from "node:fs";
import { rm, writeFile } from "node:fs/promises";
import { release, totalmem } from "node:os";
import { dirname, join } from "node:path";
import { Descriptor, Shim } from "../../../native-ffi/shim/shim.ts";
import { assetPath } from "../../base/assets.ts";
import { withDeadline } from "../../base/async.ts";
import { messageOf } from "../../base/errors.ts";
import { randomId } from "../../base/ids.ts";
import { findProgram } from "../../base/programs.ts";
import { openStore } from "../../storage/store/open.ts";
import { LINK } from "../../vm/guest/link.ts";
import { slotRules } from "../../vm/network/slot-rules.ts";
import { NetworkTools } from "../../vm/network/tools.ts";
import { ARCH } from "../../vm/vmm/arch.ts";
import { ownCgroups } from "../../vm/vmm/cgroups.ts";
import { whyBadKernel } from "../../vm/vmm/kernel-file.ts";
import { examineKvm } from "../../vm/vmm/kvm.ts";
import { findFirecracker, findQemu } from "../../vm/vmm/select.ts";
import type { Vmm } from "../../vm/vmm/vmm.ts";
import { ksmState } from "../host/ksm.ts";
import { pageBytes } from "../host/libc.ts";
import { canRaise, lowLimits, sandboxesFor } from "../host/limits.ts";
import { udevState } from "../host/udev.ts";
import { type DoctorSettings, type Finding, type HostFacts, PACKAGES } from "./facts.ts";
import { findingsOf } from "./findings.ts";

const DEVICES: string[] = ["/dev/kvm", "/dev/fuse", "/dev/net/tun", "/dev/ublk-control"];
const PATIENCE_MS = 10_000;

function text(path: string): string {
  return existsSync(path) ? readFileSync(path, "utf8") : "";
}

function nearestExisting(path: string): string {
  return existsSync(path) ? path : nearestExisting(dirname(path));
}

function problemOf(attempt: Promise<void>): Promise<string | undefined> {
  return withDeadline(attempt, PATIENCE_MS, "It").then(() => undefined, messageOf);
}

function describe(finding: Promise<Vmm>): Promise<HostFacts["firecracker"]> {
  return finding.then(
    ({ identity, program }) => ({ version: identity.version, jailer: program.jailer }),
    (error: unknown) => ({ problem: messageOf(error) }),
  );
}

function controllers(root: boolean): string[] {
  return ownCgroups(text("/proc/self/mountinfo"), text("/proc/self/cgroup")).flatMap((own) => {
    // A user's session may be offered fewer controllers than a service is.
    const folder = own.version === 1 || own.top ? own.folder : root ? dirname(own.folder) : "/sys/fs/cgroup";
    try {
      accessSync(join(folder, "cgroup.procs"), root ? constants.W_OK : constants.F_OK);
    } catch {
      return [];
    }
    const offered = text(join(folder, "cgroup.controllers")).split(/\s/);
    return own.controllers.filter((name) => own.version === 1 || offered.includes(name));
  });
}

function cgroupMoves(): HostFacts["cgroupMoves"] {
  const mounts = text("/proc/self/mounts");
  return { favoured: /\bfavordynmods\b/.test(mounts), remountable: mounts.includes(" /sys/fs/cgroup cgroup2 ") };
}

function nxHugePages(): HostFacts["nxHugePages"] {
  return {
    setting: text("/sys/module/kvm/parameters/nx_huge_pages").trim() || undefined,
    needed: text("/sys/devices/system/cpu/vulnerabilities/itlb_multihit").trim() !== "Not affected",
  };
}

function udev(): HostFacts["udev"] {
  const state = udevState("/");
  try {
    if (state === "unguarded") accessSync(nearestExisting("/run/udev/rules.d"), constants.W_OK);
    return state;
  } catch {
    return "read-only";
  }
}

/** Loads a sandbox's real firewall into a namespace that ends at once. */
async function tryNftables(shim: Shim): Promise<void> {
  using namespace = new Descriptor(await shim.job("namespace_create"));
  await new NetworkTools(shim).nft(slotRules(LINK.gatewayAddress), namespace.fd);
}

async function tryStore(url: string): Promise<void> {
  const name = `doctor-${randomId()}`;
  if (url.startsWith("s3:")) {
    const store = await openStore(url, process.env, { stallMs: PATIENCE_MS / 2, retries: 1, backoffMs: 100 });
    await store.put(`doctor/${name}`, Buffer.from(name));
    await Promise.all([store.get(`doctor/${name}`), Array.fromAsync(store.list("doctor/"))]).finally(() =>
      store.delete(`doctor/${name}`),
    );
    return;
  }
  // Opening a folder store would create it, and so hide a lost mount from the server.
  const folder = nearestExisting(url);
  if (!statSync(folder).isDirectory()) throw new Error(`${folder} is not a folder`);
  await writeFile(join(folder, name), name, { flag: "wx" }).finally(() => rm(join(folder, name), { force: true }));
}

async function factsOf(config: DoctorSettings, shim: Shim): Promise<HostFacts> {
  const root = process.geteuid?.() === 0;
  const url = config.store ?? join(config.homePath, "store");
  const inHome = `${url}/`.startsWith(`${config.homePath}/`);
  const { bavail, bsize } = statfsSync(nearestExisting(config.homePath));
  const [firecracker, qemu, nftablesProblem, storeProblem] = await Promise.all([
    describe(findFirecracker(shim, config.firecrackerBin, config.jailerBin)),
    describe(findQemu(shim, "tcg")),
    root ? problemOf(tryNftables(shim)) : undefined,
    problemOf(tryStore(url)),
  ]);
  return {
    settings: config,
    root,
    arch: ARCH,
    kernel: release(),
    pageBytes: pageBytes(),
    packageManager: (["apt-get", "dnf"] as const).find(findProgram),
    missing: [
      ...Object.keys(PACKAGES).filter((name) => !findProgram(name)),
      ...DEVICES.filter((path) => !existsSync(path)),
    ],
    cpuFlags: /^flags\s*: (.*)$/m.exec(text("/proc/cpuinfo"))?.[1]?.split(" ") ?? [],
    kvm: examineKvm(shim, config),
    guestKernel: { problem: config.kernel && (await whyBadKernel(config.kernel)) },
    firecracker,
    qemu,
    ioUringDisabled: text("/proc/sys/kernel/io_uring_disabled").trim() === "2",
    controllers: controllers(root),
    cgroupMoves: cgroupMoves(),
    nxHugePages: nxHugePages(),
    lowLimits: lowLimits("/", sandboxesFor(totalmem())).map((low) => ({ ...low, raisable: canRaise("/", low) })),
    udev: udev(),
    ksm: ksmState("/"),
    nftables: { problem: nftablesProblem },
    freeBytes: bavail * bsize,
    store: { url, inHome, problem: storeProblem },
  };
}

export async function examineHost(
  config: DoctorSettings,
  shim: Shim = new Shim(assetPath("shim.so")),
): Promise<Finding[]> {
  return findingsOf(await factsOf(config, shim));
}
