import { existsSync, mkdirSync, mkdtempSync, renameSync, rmSync } from "node:fs";
import { join } from "node:path";
import { run } from "../../install/build/tools.ts";
import { CACHE } from "./mmdebstrap.ts";

/** A program of a package that `installFromConda` installed, or else one on the PATH. */
export function condaProgram(name, condaPackage) {
  return Bun.which(name, { PATH: join(CACHE, condaPackage, "bin") }) ?? Bun.which(name);
}

/** From conda-forge, where micromamba is there to do it. The tests that need it are skipped otherwise. */
export function installFromConda(name, condaPackage) {
  if (condaProgram(name, condaPackage) || !Bun.which("micromamba")) return;
  mkdirSync(CACHE, { recursive: true });
  const work = mkdtempSync(join(CACHE, "building-"));
  try {
    const prefix = join(work, condaPackage);
    run([
      "micromamba",
      "create",
      "-qy",
      "-p",
      prefix,
      "--no-deps",
      "--override-channels",
      "-c",
      "conda-forge",
      condaPackage,
    ]);
    if (!existsSync(join(CACHE, condaPackage))) renameSync(prefix, join(CACHE, condaPackage));
  } catch (error) {
    console.warn(`The tests that need ${name} will be skipped: ${error.message}`);
  } finally {
    rmSync(work, { recursive: true, force: true });
  }
}
