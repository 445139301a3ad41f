// The checker of GitHub Actions workflows. Debian packages none.
import { existsSync, mkdirSync, mkdtempSync, renameSync, rmSync } from "node:fs";
import { join } from "node:path";
import { run } from "../../install/build/tools.ts";
import { CACHE } from "./mmdebstrap.ts";

const FOLDER = join(CACHE, "actionlint");

export function findActionlint() {
  return Bun.which("actionlint", { PATH: join(FOLDER, "bin") }) ?? Bun.which("actionlint");
}

export function prepare() {
  if (findActionlint() || !Bun.which("micromamba")) return;
  mkdirSync(CACHE, { recursive: true });
  const work = mkdtempSync(join(CACHE, "building-"));
  try {
    const prefix = join(work, "actionlint");
    const from = ["--no-deps", "--override-channels", "-c", "conda-forge"];
    run(["micromamba", "create", "-qy", "-p", prefix, ...from, "actionlint"]);
    if (!existsSync(FOLDER)) renameSync(prefix, FOLDER);
  } catch (error) {
    console.warn(`The workflows will not be checked: ${error.message}`);
  } finally {
    rmSync(work, { recursive: true, force: true });
  }
}
