/** Packs all of the guest kernel's modules into a filesystem, which the server puts at the end of every root disk. */
import { readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { MODULES_AREA } from "../../src/vm/guest/link.ts";
import type { GuestKernel } from "./kernel.ts";
import { buildAsset, type Target } from "./target.ts";
import { need, run } from "./tools.ts";

const SLACK_MB = 4;
const FEATURES = "none,ext_attr,filetype,extent,flex_bg,sparse_super,large_file";

export async function buildModules(target: Target, { tree, release, bootable }: GuestKernel): Promise<void> {
  await buildAsset(target, "modules.zst", [import.meta.path, bootable], async (output) => {
    const config = readFileSync(join(tree, `boot/config-${release}`), "utf8");
    if (/^CONFIG_MODULE_COMPRESS_(XZ|ZSTD|GZIP)=y/m.test(config) && !/^CONFIG_MODULE_DECOMPRESS=y/m.test(config))
      throw new Error(`Linux ${release} cannot unpack its own modules: build on Debian 12, Ubuntu 22.04 or later`);
    const [folder, image] = [join(tree, "lib/modules"), join(target.cache, "modules.ext4")];
    const measure = (...flags: string[]): number => Number.parseInt(run(["du", "-s", ...flags, folder]).toString(), 10);
    const files = measure("--inodes");
    // Each file may waste most of a block.
    const sizeMB = measure("-m", "--apparent-size") + Math.ceil(files / 256) + SLACK_MB;
    if (sizeMB > MODULES_AREA.sizeMB)
      throw new Error(`The modules of Linux ${release} take ${sizeMB} MiB, and ${MODULES_AREA.sizeMB} MiB fit`);
    const layout = ["-b", "4096", "-m", "0", "-N", `${files + 64}`, "-O", FEATURES, "-L", MODULES_AREA.label];
    rmSync(image, { force: true });
    run([need("mke2fs", "e2fsprogs"), "-q", ...layout, "-d", folder, image, `${sizeMB}M`]);
    await Bun.write(output, Bun.zstdCompressSync(readFileSync(image), { level: 3 }));
    rmSync(image);
  });
}
