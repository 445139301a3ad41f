/** Builds what every guest boots: the distribution's kernel, and an initramfs with the agent and its tools. */
import { copyFileSync, cpSync, mkdirSync, readdirSync, readFileSync, rmSync, symlinkSync } from "node:fs";
import { basename, join } from "node:path";
import { type GuestKernel, guestKernel } from "./kernel.ts";
import { buildModules } from "./modules.ts";
import { writeSystemdSettings } from "./systemd.ts";
import { buildAsset, NATIVE, type Target } from "./target.ts";
import { C_FLAGS, need, ROOT, run } from "./tools.ts";

/** What the agent needs before it has a disk. The rest are in the asset `modules.zst`. */
const EARLY_MODULES = /^(virtio_(mmio|blk|net|balloon)|ipvlan)\.ko/;

/** Copies the named modules and all that they need into `<tree>/lib/modules`, unpacked, with their indexes. */
export function installModules(kernel: GuestKernel, wanted: RegExp, tree: string): void {
  const source = join(kernel.tree, "lib/modules", kernel.release);
  const target = join(tree, "lib/modules", kernel.release);
  const files = readFileSync(join(source, "modules.dep"), "utf8")
    .split("\n")
    .map((line) => line.split(/:? +|:$/).filter(Boolean))
    .filter(([module]) => module && wanted.test(basename(module)));
  for (const file of new Set([...files.flat(), "modules.builtin", "modules.builtin.modinfo", "modules.order"])) {
    cpSync(join(source, file), join(target, file));
    if (file.endsWith(".xz")) run([need("xz", "xz-utils"), "-d", join(target, file)]);
    if (file.endsWith(".zst")) run([need("zstd", "zstd"), "-dq", "--rm", join(target, file)]);
  }
  run([need("depmod", "kmod"), "-b", tree, kernel.release]);
}

/** A folder as an initramfs, owned by root. */
export function packInitramfs(tree: string): Buffer {
  const names = readdirSync(tree, { recursive: true, encoding: "utf8" }).sort();
  const command = [need("cpio", "cpio"), "--quiet", "-o", "-0", "-H", "newc", "-R", "0:0", "--reproducible"];
  return run(command, { cwd: tree, stdin: Buffer.from(names.join("\0")) });
}

export function staticBusybox(target: Target = NATIVE): string {
  const busybox = target.file("/bin/busybox", "busybox-static");
  // The package `busybox` has the same path, and needs a C library that no guest has.
  if (!Bun.spawnSync(["ldd", busybox]).success) return busybox;
  throw new Error(`${busybox} is not static: install the package busybox-static, or run install/bootstrap.sh`);
}

export async function buildGuest(target: Target): Promise<void> {
  const kernel = guestKernel(target);
  await buildAsset(target, "kernel.zst", [kernel.bootable], async (output) => {
    await Bun.write(output, Bun.zstdCompressSync(readFileSync(kernel.bootable), { level: 9 }));
  });

  await buildModules(target, kernel);

  const folder = join(ROOT, "native-ffi/guest");
  const sources = readdirSync(folder).map((name) => join(folder, name));
  const tools = { bash: target.file("/bin/bash-static", "bash-static"), busybox: staticBusybox(target) };
  const inputs = [
    import.meta.path,
    join(import.meta.dir, "systemd.ts"),
    kernel.bootable,
    ...sources,
    ...Object.values(tools),
  ];
  await buildAsset(target, "initramfs.zst", inputs, async (output) => {
    const tree = join(target.cache, "initramfs");
    const bin = join(tree, "aenv/bin");
    rmSync(tree, { recursive: true, force: true });
    mkdirSync(bin, { recursive: true });
    const units = sources.filter((path) => path.endsWith(".c"));
    run([...target.muslGcc(), ...C_FLAGS, "-static", "-o", join(bin, "agent"), ...units]);
    symlinkSync("aenv/bin/agent", join(tree, "init"));
    for (const [name, path] of Object.entries(tools)) copyFileSync(path, join(bin, name));
    installModules(kernel, EARLY_MODULES, join(tree, "aenv"));
    writeSystemdSettings(join(tree, "aenv/run"));
    await Bun.write(output, Bun.zstdCompressSync(packInitramfs(tree), { level: 9 }));
  });

  // An archive of its own, since few boots need it.
  const e2fsck = target.file("/sbin/e2fsck.static", "e2fsck-static");
  await buildAsset(target, "e2fsck.zst", [import.meta.path, e2fsck], async (output) => {
    const tree = join(target.cache, "e2fsck");
    cpSync(e2fsck, join(tree, "aenv/bin/e2fsck"));
    await Bun.write(output, Bun.zstdCompressSync(packInitramfs(tree), { level: 9 }));
  });
}
