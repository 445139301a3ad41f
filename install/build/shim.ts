import { readdirSync } from "node:fs";
import { join } from "node:path";
import { buildAsset, type Target } from "./target.ts";
import { C_FLAGS, ROOT, run } from "./tools.ts";

export async function buildShim(target: Target): Promise<void> {
  const folder = join(ROOT, "native-ffi/shim");
  const sources = readdirSync(folder)
    .filter((name) => /\.[ch]$/.test(name))
    .map((name) => join(folder, name));
  await buildAsset(target, "shim.so", [import.meta.path, ...sources], (output) => {
    target.file("/usr/include/xxhash.h", "libxxhash-dev");
    const units = sources.filter((path) => path.endsWith(".c"));
    const compiler = target.gcc("libxxhash-dev");
    run([...compiler, ...C_FLAGS, "-shared", "-fPIC", "-fvisibility=hidden", "-o", output, ...units]);
  });
}
