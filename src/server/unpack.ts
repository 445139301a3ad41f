import { mkdirSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { assetPath } from "../base/assets.ts";
import { AenvError } from "../base/errors.ts";
import { writeDurably } from "../base/files.ts";
import { programInMemory } from "../ops/host/libc.ts";
import { whyBadKernel } from "../vm/vmm/kernel-file.ts";
import type { BootFiles } from "../vm/vmm/vmm.ts";

export interface Unpacked extends BootFiles {
  applier: string;
}

/**
 * Copies out of the binary the files that other programs must open. Those of other versions are removed. No program
 * goes into the folder, which may be `noexec`.
 */
export async function unpackAssets(folder: string, ownKernel: string | undefined): Promise<Unpacked> {
  const problem = ownKernel && (await whyBadKernel(ownKernel));
  if (problem) throw new AenvError("invalid", problem);
  mkdirSync(folder, { recursive: true });
  const stale = new Set(readdirSync(folder));
  // From the build, since reading the files themselves would keep them in this process's memory.
  const digests: Record<string, string> = JSON.parse(readFileSync(assetPath("digests.json"), "utf8"));
  const unpack = async (asset: string): Promise<string> => {
    const name = `${asset.replace(/\.zst$/, "")}-${digests[asset]}`;
    if (!stale.delete(name))
      await writeDurably(join(folder, name), await Bun.zstdDecompress(readFileSync(assetPath(asset))), 0o644);
    return join(folder, name);
  };
  const files = {
    kernel: ownKernel ?? (await unpack("kernel.zst")),
    initramfs: await unpack("initramfs.zst"),
    applier: programInMemory("aenv-ext4", readFileSync(assetPath("aenv-ext4"))),
  };
  for (const name of stale) rmSync(join(folder, name), { force: true });
  return files;
}
