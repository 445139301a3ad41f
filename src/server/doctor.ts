/** What `aenv doctor` finds out about this host. It changes nothing. */
import { existsSync, statfsSync } from "node:fs";
import { release } from "node:os";
import { dirname } from "node:path";
import { Shim } from "../../native-ffi/shim/shim.ts";
import { assetPath } from "../base/assets.ts";
import { messageOf } from "../base/errors.ts";
import { findProgram } from "../base/programs.ts";
import { candidateVmms, whyNoKvm } from "../vmm/select.ts";
import { describeVmm } from "../vmm/vmm.ts";
import type { Config } from "./settings.ts";

export interface Finding {
  topic: string;
  level: "ok" | "warn" | "fail";
  text: string;
  fix?: string;
}

const OLDEST_KERNEL = "5.10.0";
const LOW_SPACE_GIB = 5;
const PROGRAMS: Record<string, string> = { ip: "iproute2", nft: "nftables", mke2fs: "e2fsprogs" };

function kernel(): Finding {
  const version = /^\d+\.\d+\.\d+/.exec(release())?.[0] ?? OLDEST_KERNEL;
  if (Bun.semver.order(version, OLDEST_KERNEL) >= 0)
    return { topic: "kernel", level: "ok", text: `Linux ${release()}` };
  return {
    topic: "kernel",
    level: "fail",
    text: `Linux ${release()} is too old`,
    fix: `boot ${OLDEST_KERNEL} or later`,
  };
}

function kvm(shim: Shim): Finding {
  const problem = whyNoKvm(shim);
  if (!problem) return { topic: "kvm", level: "ok", text: "/dev/kvm accepts VMs" };
  const text = `Not usable: ${problem}. Guests are emulated: about 20 times slower, and with no security boundary`;
  return { topic: "kvm", level: "warn", text, fix: "run as root, on bare metal or a VM with nested virtualisation" };
}

async function vmm(shim: Shim, config: Config): Promise<Finding> {
  try {
    const { vmms, passedOver } = await candidateVmms(shim, config);
    const text = [...vmms.slice(0, 1).map(({ identity }) => describeVmm(identity)), ...passedOver].join("; ");
    return { topic: "vmm", level: "ok", text };
  } catch (error) {
    return { topic: "vmm", level: "fail", text: messageOf(error) };
  }
}

function device(topic: string, path: string): Finding {
  if (existsSync(path)) return { topic, level: "ok", text: `${path} exists` };
  return { topic, level: "fail", text: `${path} is missing`, fix: `sudo modprobe ${topic}` };
}

function programs(): Finding {
  const missing = Object.entries(PROGRAMS).filter(([name]) => !findProgram(name));
  if (missing.length === 0) return { topic: "programs", level: "ok", text: Object.keys(PROGRAMS).join(", ") };
  const fix = `sudo apt-get install ${missing.map(([, systemPackage]) => systemPackage).join(" ")}`;
  return { topic: "programs", level: "fail", text: `Missing: ${missing.map(([name]) => name).join(", ")}`, fix };
}

function space(home: string): Finding {
  let path = home;
  while (!existsSync(path)) path = dirname(path);
  const { bavail, bsize } = statfsSync(path);
  const free = (bavail * bsize) / 2 ** 30;
  const text = `${free.toFixed(1)} GiB free for ${home}`;
  if (free >= LOW_SPACE_GIB) return { topic: "disk", level: "ok", text };
  return {
    topic: "disk",
    level: "warn",
    text: `${text}: pauses and pulls may fail`,
    fix: "free space, or set AENV_HOME_PATH",
  };
}

export async function examineHost(config: Config): Promise<Finding[]> {
  const shim = new Shim(assetPath("shim.so"));
  const devices = [device("fuse", "/dev/fuse"), device("tun", "/dev/net/tun")];
  return [kernel(), kvm(shim), await vmm(shim, config), ...devices, programs(), space(config.homePath)];
}
