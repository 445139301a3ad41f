/**
 * The lab: an emulated machine whose CPU has AMD's virtualisation, so that /dev/kvm works inside it on any x86 host.
 * It has ublk too, and sees this machine's programs and the checkout. It proves behaviour. Its timings say nothing
 * about KVM.
 */
import { existsSync, mkdirSync, mkdtempSync, realpathSync, rmSync, symlinkSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { guestKernel } from "../../install/build/kernel.ts";
import { ROOT } from "../../install/build/tools.ts";
import { GUEST_TOOLS, LINK } from "../../src/vm/guest/link.ts";
import { kernelCommandLine } from "../../src/vm/vmm/arch.ts";
import { requireIsolation, sh } from "../support/host.ts";
import { CACHE as TEST_CACHE } from "../support/mmdebstrap.ts";
import { bootMachine, end, makeInitramfs, TAP } from "./machine.ts";
import { MOUNT_SHARES, SHARES_SOCKET, SHARES_TAG, serveShares } from "./shares.ts";

const MEMORY_MB = 6144;
const MODULES =
  /^(kvm-amd|ublk_drv|virtio_(mmio|blk|net)|loop|tun|veth|dummy|sch_tbf|crc32c.*|nf_tables|nft_.*|nf_conntrack.*|ip6?table_filter)\.ko/;
/** Without what only slows emulation down. There, `rep movsb` moves a byte at a time. */
const CPU = "max,erms=off,fsrm=off,la57=off,pku=off,pks=off,smap=off,mpx=off";

/** An empty root, but for the links that lead into /usr. */
async function makeDisk(folder) {
  const root = join(folder, "root");
  for (const name of ["etc", "mnt", "root", "run", "usr/lib", "var/tmp"])
    mkdirSync(join(root, name), { recursive: true });
  for (const name of ["bin", "sbin", "lib", "lib64"]) symlinkSync(`usr/${name}`, join(root, name));
  await sh('mke2fs -q -t ext4 -O ^has_journal -d "$1" "$2" 32G', root, join(folder, "disk"));
}

function startQemu(folder) {
  const commandLine = `${kernelCommandLine({ kind: "qemu", accelerator: "tcg" })} init_on_alloc=0`;
  const words = [
    // With a second CPU, nested guests crash.
    `-M microvm,acpi=on,memory-backend=ram -accel tcg -cpu ${CPU} -smp 1 -nodefaults -display none -no-reboot`,
    `-m ${MEMORY_MB} -object memory-backend-file,id=ram,mem-path=memory,size=${MEMORY_MB}M,share=on`,
    "-serial file:console -initrd initramfs -global virtio-mmio.force-legacy=false",
    "-drive file=disk,format=raw,if=none,id=disk,cache=unsafe -device virtio-blk-device,drive=disk",
    `-netdev tap,id=net,ifname=${TAP},script=no,downscript=no -device virtio-net-device,netdev=net,mac=${LINK.guestMac}`,
    `-chardev socket,id=shares,path=${SHARES_SOCKET} -device vhost-user-fs-device,chardev=shares,tag=${SHARES_TAG}`,
  ].flatMap((line) => line.split(" "));
  return Bun.spawn(["qemu-system-x86_64", ...words, "-kernel", guestKernel().bootable, "-append", commandLine], {
    cwd: folder,
    // Much of its time goes to looking up translated code, in tables that this puts in huge pages.
    env: { ...process.env, GLIBC_TUNABLES: "glibc.malloc.hugetlb=1" },
  });
}

/** Those that exist, and lie in no other. */
function outermost(paths) {
  const found = [...new Set(paths.filter((path) => existsSync(path)).map((path) => realpathSync(path)))];
  return found.filter((path) => !found.some((other) => path.startsWith(`${other}/`)));
}

/** Boots the lab. Beside the usual folders, it sees those in `readOnly` and `writable`. */
export async function startLab({ readOnly = [], writable = [] } = {}) {
  requireIsolation();
  await using owned = new AsyncDisposableStack();
  const folder = mkdtempSync(join(tmpdir(), "lab"));
  owned.defer(() => rmSync(folder, { recursive: true }));
  await Promise.all([makeDisk(folder), makeInitramfs(folder, MODULES)]);
  // virtiofsd maps the lab's memory too, and memory that is shared gets huge pages only on request.
  const mountMemory =
    'mkdir "$1"; mount -t tmpfs -o size=100%,huge=always lab "$1" || mount -t tmpfs -o size=100% lab "$1"';
  await sh(mountMemory, join(folder, "memory"));
  owned.defer(() => sh('umount -l "$1"', join(folder, "memory")));

  const usual = ["/usr", "/etc", ROOT, join(ROOT, "node_modules"), TEST_CACHE, dirname(process.execPath)];
  const shares = { readOnly: outermost([...usual, ...readOnly]), writable };
  owned.adopt(await serveShares(folder, shares), end);
  const { run, consoleText } = await bootMachine(folder, () => startQemu(folder), owned);
  const setUp = `${GUEST_TOOLS}/agent kvm_amd; ${GUEST_TOOLS}/agent ublk_drv; ${GUEST_TOOLS}/agent loop
    mount() { ${GUEST_TOOLS}/busybox mount "$@"; }; mkdir() { ${GUEST_TOOLS}/busybox mkdir "$@"; }
    ${MOUNT_SHARES}`;
  const argv = ["bash", "-ec", setUp, "bash", ...shares.readOnly, ...writable];
  if (await run(argv, { cwd: "/", onOutput: (bytes) => process.stderr.write(bytes) }))
    throw new Error("Cannot set the lab up");
  const parts = owned.move();
  return { run, consoleText, [Symbol.asyncDispose]: () => parts.disposeAsync() };
}
