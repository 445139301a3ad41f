import { readdirSync } from "node:fs";
import { join } from "node:path";
import { buildAsset, type Target } from "./target.ts";
import { C_FLAGS, ROOT, run } from "./tools.ts";

/** Builds `aenv-ext4`, which applies an image layer to a disk file. */
export async function buildApplier(target: Target): Promise<void> {
  const folder = join(ROOT, "native-ffi/ext4");
  const files = readdirSync(folder)
    .sort()
    .map((name) => join(folder, name));
  await buildAsset(target, "aenv-ext4", [import.meta.path, ...files], (output) => {
    target.file("/usr/include/ext2fs/ext2fs.h", "libext2fs-dev");
    const sources = files.filter((file) => file.endsWith(".c"));
    const compiler = target.gcc("libext2fs-dev", "comerr-dev");
    // Linked in, since the host that runs it may have older ones.
    run([...compiler, ...C_FLAGS, "-o", output, ...sources, "-l:libext2fs.a", "-l:libcom_err.a"]);
  });
}
