import { join } from "node:path";
import { buildAsset, C_FLAGS, need, ROOT, run } from "./tools.ts";

/** Builds `aenv-keeper`, which starts the storage daemon, and starts it again. */
export async function buildKeeper(): Promise<void> {
  const source = join(ROOT, "native-ffi/keeper/keeper.c");
  await buildAsset("aenv-keeper", [import.meta.path, source], (output) => {
    run([need("gcc", "gcc"), ...C_FLAGS, "-o", output, source]);
  });
}
