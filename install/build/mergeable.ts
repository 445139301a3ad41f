import { join } from "node:path";
import { buildAsset, type Target } from "./target.ts";
import { C_FLAGS, ROOT, run } from "./tools.ts";

/** Builds `aenv-mergeable`, which offers a VMM's memory to KSM. It is static, since a jail may hold no libraries. */
export async function buildMergeable(target: Target): Promise<void> {
  const source = join(ROOT, "native-ffi/mergeable/mergeable.c");
  await buildAsset(target, "aenv-mergeable", [import.meta.path, source], (output) => {
    run([...target.muslGcc(), ...C_FLAGS, "-static", "-o", output, source]);
  });
}
