/** What a host's facts mean for speed and isolation, and what to do about them. */
import { pageSizeProblem } from "../host/page-size.ts";
import { HIDDEN_UDEV } from "../host/udev.ts";
import { bursts, limits, merging, nx } from "./capacity.ts";
import { type Finding, type HostFacts, installing, kernelIsAtLeast, NEEDS_ROOT, type Verdict } from "./facts.ts";
import { cgroups, guest, jailer, kvm, vmm } from "./virtualisation.ts";

/** The first with `mount_setattr`, of which each VMM's jail is built. */
const OLDEST_KERNEL = "5.12";
const UBLK_KERNEL = "6.5";
const FUSE_RESEND_KERNEL = "6.9";
const LOW_SPACE_GIB = 5;
const PROGRAMS: string[] = ["ip", "nft", "mke2fs"];

function upgrading({ packageManager }: HostFacts, version: string): string {
  const search = packageManager === "dnf" ? "sudo dnf upgrade kernel" : "apt-cache search '^linux-image'";
  return `boot Linux ${version} or later${packageManager ? `; try ${search}` : ""}`;
}

function loading(module: string): string {
  return `sudo modprobe ${module}; in a container, run it with --privileged -v /dev:/dev`;
}

function kernel(host: HostFacts): Verdict {
  const unfit = pageSizeProblem(host.pageBytes);
  if (unfit) return { level: "fail", ...unfit };
  if (kernelIsAtLeast(host, OLDEST_KERNEL)) return { level: "ok", text: `Linux ${host.kernel}` };
  return { level: "fail", text: `Linux ${host.kernel} is too old to jail a VMM`, fix: upgrading(host, OLDEST_KERNEL) };
}

function fuse(host: HostFacts): Verdict {
  if (host.missing.includes("/dev/fuse"))
    return { level: "fail", text: "/dev/fuse is missing, and guests' memory is served by it", fix: loading("fuse") };
  if (kernelIsAtLeast(host, FUSE_RESEND_KERNEL))
    return { level: "ok", text: "Guests outlive even a crash of the storage daemon" };
  const text = "This kernel cannot repeat FUSE requests, so a crash of the storage daemon stops every running sandbox";
  return { level: "warn", text, fix: upgrading(host, FUSE_RESEND_KERNEL) };
}

function whyNoUblk(host: HostFacts): [why: string, fix: string] | undefined {
  if (!kernelIsAtLeast(host, UBLK_KERNEL)) return ["This kernel is too old", upgrading(host, UBLK_KERNEL)];
  if (host.missing.includes("/dev/ublk-control")) {
    const ubuntu = `. On Ubuntu, the module may be in the package linux-modules-extra-${host.kernel}`;
    return ["/dev/ublk-control is missing", loading("ublk_drv") + (host.packageManager === "apt-get" ? ubuntu : "")];
  }
  if (host.ioUringDisabled) return ["io_uring is turned off", "sudo sysctl kernel.io_uring_disabled=1"];
  return host.missing.includes("blockdev") ? ["blockdev is missing", installing(host, ["blockdev"])] : undefined;
}

function ublk(host: HostFacts): Verdict {
  const { blockExport } = host.settings;
  if (blockExport === "fuse") return { level: "ok", text: "Disks go through FUSE, as AENV_BLOCK_EXPORT says" };
  const [why, fix] = whyNoUblk(host) ?? [];
  if (!why) return { level: "ok", text: "Guests' disks are block devices, which the host caches" };
  if (blockExport === "ublk") return { level: "fail", text: `${why}, and AENV_BLOCK_EXPORT is ublk`, fix };
  const text = `${why}. Disks go through FUSE: as well isolated, but each request waits for the storage daemon`;
  return { level: "warn", text, fix };
}

function udev(host: HostFacts): Verdict | undefined {
  if (host.settings.blockExport === "fuse" || whyNoUblk(host) || host.udev === "none") return undefined;
  if (host.udev === "hidden") return { level: "warn", ...HIDDEN_UDEV };
  if (host.udev === "guarded") return { level: "ok", text: "A rule keeps udev from reading guests' disks" };
  if (host.udev === "unguarded")
    return { level: "ok", text: "When it starts, the server adds a rule that keeps udev from reading guests' disks" };
  if (!host.root) return NEEDS_ROOT;
  const text = "/run/udev is read-only, so the server cannot keep udev from reading guests' disks";
  return { level: "warn", text, fix: "mount it for writing, or set AENV_BLOCK_EXPORT=fuse" };
}

function tun({ missing }: HostFacts): Verdict {
  if (!missing.includes("/dev/net/tun")) return { level: "ok", text: "/dev/net/tun exists" };
  return { level: "fail", text: "/dev/net/tun is missing, so guests cannot be reached", fix: loading("tun") };
}

function programs(host: HostFacts): Verdict {
  const absent = PROGRAMS.filter((name) => host.missing.includes(name));
  if (absent.length === 0) return { level: "ok", text: PROGRAMS.join(", ") };
  return { level: "fail", text: `Missing: ${absent.join(", ")}`, fix: installing(host, absent) };
}

function nftables({ root, missing, nftables: { problem } }: HostFacts): Verdict {
  if (missing.includes("nft") || missing.includes("ip")) return { level: "skip", text: "It needs nft and ip" };
  if (!root) return NEEDS_ROOT;
  if (!problem) return { level: "ok", text: "The firewall that keeps sandboxes from the host and each other loads" };
  return {
    level: "fail",
    text: `No sandbox starts without its firewall, which does not load: ${problem}`,
    fix: "sudo modprobe -a nf_tables nft_ct nft_chain_nat nft_nat nft_masq nft_redir nft_limit nft_reject_ipv4; in a container, run it with --privileged",
  };
}

function disk({ freeBytes, settings }: HostFacts): Verdict {
  const text = `${(freeBytes / 2 ** 30).toFixed(1)} GiB free for ${settings.homePath}`;
  if (freeBytes >= LOW_SPACE_GIB * 2 ** 30) return { level: "ok", text };
  const fix = "see `aenv df`, lower AENV_CACHE_SIZE, or set AENV_HOME_PATH to a larger disk";
  return { level: "warn", text: `${text}: pauses and pulls may fail`, fix };
}

function store({ root, store: { url, inHome, problem } }: HostFacts): Verdict {
  const s3 = /^s3:/i.test(url);
  if (problem && !root) return { ...NEEDS_ROOT, text: `This user cannot write to ${url}: ${problem}` };
  if (problem) {
    const fix = `${s3 ? "give this command and the server the same, right AWS_* variables" : "mount it for writing"}, or correct AENV_STORE`;
    return { level: "fail", text: `Nothing can be stored in or fetched from ${url}: ${problem}`, fix };
  }
  if (!inHome) return { level: "ok", text: `${url} can be written` };
  const fix = "set AENV_STORE to a shared folder or to s3://bucket/prefix";
  return { level: "warn", text: `${url} is in the home, so nothing outlives that disk`, fix };
}

const CHECKS = {
  kernel,
  kvm,
  vmm,
  guest,
  jailer,
  cgroups,
  bursts,
  nx,
  limits,
  merging,
  fuse,
  ublk,
  udev,
  tun,
  programs,
  nftables,
  disk,
  store,
};

export function findingsOf(host: HostFacts): Finding[] {
  return Object.entries(CHECKS).flatMap(([topic, check]) => {
    const verdict = check(host);
    return verdict ? [{ topic, ...verdict }] : [];
  });
}
