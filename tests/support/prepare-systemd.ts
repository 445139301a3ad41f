// A Debian tree that boots with systemd. It has the packages that install.sh would fetch, and neither Bun nor Node.
import { existsSync, renameSync } from "node:fs";
import { join } from "node:path";
import { bootstrap, CACHE, UNWANTED } from "./mmdebstrap.ts";

const PACKAGES = "systemd-sysv,kmod,curl,iproute2,nftables,e2fsprogs,qemu-system-x86";
const SET_UP = "rm -f /etc/apt/apt.conf.d/99mmdebstrap";
const FOLDER = join(CACHE, `systemd-${Bun.hash(JSON.stringify([PACKAGES, SET_UP, UNWANTED])).toString(16)}`);

export const SYSTEMD_TREE = join(FOLDER, "root");

export function prepare() {
  if (process.arch !== "x64" || existsSync(FOLDER)) return;
  bootstrap(FOLDER, PACKAGES, SET_UP, (_tar, layers) => renameSync(join(layers, "../root"), join(layers, "root")));
}
