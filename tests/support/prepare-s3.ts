// A real S3 server for the tests. Debian packages none.
import { existsSync, mkdirSync, mkdtempSync, renameSync, rmSync } from "node:fs";
import { join } from "node:path";
import { run } from "../../install/build/tools.ts";
import { CACHE } from "./mmdebstrap.ts";

const FOLDER = join(CACHE, "seaweedfs");

export function findS3Server() {
  return Bun.which("weed", { PATH: join(FOLDER, "bin") }) ?? Bun.which("weed") ?? Bun.which("minio");
}

export function prepare() {
  if (findS3Server() || !Bun.which("micromamba")) return;
  mkdirSync(CACHE, { recursive: true });
  const work = mkdtempSync(join(CACHE, "building-"));
  try {
    const prefix = join(work, "seaweedfs");
    run(["micromamba", "create", "-qy", "-p", prefix, "--override-channels", "-c", "conda-forge", "seaweedfs"]);
    if (!existsSync(FOLDER)) renameSync(prefix, FOLDER);
  } catch (error) {
    console.warn(`The S3 tests will be skipped: ${error.message}`);
  } finally {
    rmSync(work, { recursive: true, force: true });
  }
}
