import { join } from "node:path";
import { buildAsset, type Target } from "./target.ts";
import { C_FLAGS, ROOT, run } from "./tools.ts";

/** Builds `aenv-keeper`, which starts the storage daemon, and starts it again. */
export async function buildKeeper(target: Target): Promise<void> {
  const source = join(ROOT, "native-ffi/keeper/keeper.c");
  await buildAsset(target, "aenv-keeper", [import.meta.path, source], (output) => {
    run([...target.gcc(), ...C_FLAGS, "-o", output, source]);
  });
}
