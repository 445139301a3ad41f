// For the long runs on an x86 host: the arm64 server's downloads, and a Debian tree for arm64 with what that needs.
import { existsSync, mkdirSync, mkdtempSync, renameSync, rmSync } from "node:fs";
import { join } from "node:path";
import { need, ROOT, run } from "../../install/build/tools.ts";
import { THOROUGH } from "./host.ts";
import { CACHE, fromHostSources } from "./mmdebstrap.ts";

const PACKAGES = "qemu-system-arm,iproute2,nftables,e2fsprogs,curl,mawk,bash,dash,coreutils,grep,sed,libc-bin,netbase";

export const ARM64_TREE = join(CACHE, `arm64-${Bun.hash(PACKAGES).toString(16)}`);
export const RUNS_ARM64 = THOROUGH && process.arch === "x64";

/** Makes a release of the arm64 server alone. After its first time, that needs no network. */
export function releaseArm64(folder) {
  const script = join(ROOT, "install/build/release.ts");
  run(["env", "AENV_RELEASE_URL=", process.execPath, script, "--arch", "arm64", "--server-only", "--out", folder]);
}

export function prepare() {
  if (!RUNS_ARM64) return;
  mkdirSync(CACHE, { recursive: true });
  const work = mkdtempSync(join(CACHE, "building-"));
  try {
    releaseArm64(join(work, "release"));
    if (existsSync(ARM64_TREE)) return;
    // The packages are only unpacked, since their scripts cannot run here.
    const options = ["--variant=extract", "--architectures=arm64", `--include=${PACKAGES}`];
    run([need("mmdebstrap", "mmdebstrap"), ...options, ...fromHostSources(join(work, "root"), join(work, "apt.conf"))]);
    renameSync(join(work, "root"), ARM64_TREE);
  } finally {
    rmSync(work, { recursive: true });
  }
}
