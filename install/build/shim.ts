import { readdirSync } from "node:fs";
import { join } from "node:path";
import { buildAsset, C_FLAGS, need, ROOT, run } from "./tools.ts";

export async function buildShim(): Promise<void> {
  const folder = join(ROOT, "native-ffi/shim");
  const sources = readdirSync(folder)
    .filter((name) => /\.[ch]$/.test(name))
    .map((name) => join(folder, name));
  await buildAsset("shim.so", [import.meta.path, ...sources], (output) => {
    need("/usr/include/xxhash.h", "libxxhash-dev");
    const units = sources.filter((path) => path.endsWith(".c"));
    run([need("gcc", "gcc"), ...C_FLAGS, "-shared", "-fPIC", "-fvisibility=hidden", "-o", output, ...units]);
  });
}
