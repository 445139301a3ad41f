/** Debian and conda-forge have only etcd 3.4, the oldest that aenv supports. A recent one is built from its Go modules. */
import { existsSync, mkdirSync, mkdtempSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { run } from "../../install/build/tools.ts";
import { CACHE } from "./mmdebstrap.ts";

const VERSION = "v3.7.4";
const FOLDER = join(CACHE, `etcd-${VERSION}`);
const TOOLS = ["go.etcd.io/etcd/etcdctl/v3", "go.etcd.io/etcd/etcdutl/v3"];
const SERVER = "go.etcd.io/etcd/server/v3";

export function newestEtcd(program) {
  return Bun.which(program, { PATH: FOLDER });
}

export function buildNewestEtcd() {
  if (existsSync(FOLDER) || !Bun.which("go")) return;
  mkdirSync(CACHE, { recursive: true });
  const cwd = mkdtempSync(join(CACHE, "building-"));
  try {
    writeFileSync(join(cwd, "go.mod"), "module etcd\n");
    run(["go", "get", ...[SERVER, ...TOOLS].map((name) => `${name}@${VERSION}`)], { cwd });
    run(["go", "build", "-mod=mod", "-o", "bin/", SERVER, ...TOOLS], { cwd });
    renameSync(join(cwd, "bin/server"), join(cwd, "bin/etcd"));
    renameSync(join(cwd, "bin"), FOLDER);
  } catch (error) {
    console.warn(`The tests will use etcd 3.4, and not ${VERSION}: ${error.message}`);
  } finally {
    rmSync(cwd, { recursive: true, force: true });
  }
}
