import { cpSync, mkdtempSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { HOST } from "../../install/build/release-cli.ts";
import { ROOT } from "../../install/build/tools.ts";
import { sh } from "../support/host.ts";

export const SERVER = `aenv-${HOST}`;
export const RELEASE_SCRIPT = join(ROOT, "install/build/release.ts");
export const MACHINE = process.arch === "x64" ? "x86_64" : "aarch64";
export const FIRECRACKER_ARCHIVE = `firecracker-v1.16.1-${MACHINE}.tgz`;

export const scratch = (name) => mkdtempSync(join(tmpdir(), `${name} `));

let made;
/** The folder of a whole release of dist/aenv, made once for all test files. */
export function realRelease() {
  const folder = made ?? scratch("release");
  made ??= sh('AENV_RELEASE_URL= "$1" "$2" --out "$3"', process.execPath, RELEASE_SCRIPT, folder).then(() => folder);
  return made;
}

/** The folder of a server's release of this source, under another version. */
export async function releaseAs(version) {
  const copy = scratch("source");
  for (const name of ["cli", "src", "native-ffi", "install", "LICENSE", "tsconfig.json", "dist/assets"])
    cpSync(join(ROOT, name), join(copy, name), { recursive: true });
  await sh('mkdir "$2/.cache"; cp "$1"/.cache/*.stamp "$2/.cache"', ROOT, copy);
  for (const name of ["node_modules", ".cache/kernel"]) symlinkSync(join(ROOT, name), join(copy, name));
  const manifest = JSON.parse(readFileSync(join(ROOT, "package.json"), "utf8"));
  writeFileSync(join(copy, "package.json"), JSON.stringify({ ...manifest, version }));
  await sh('cd "$2"; AENV_RELEASE_URL= "$1" run release --server-only', process.execPath, copy);
  return join(copy, "dist/release");
}

/** A folder like a release of Firecracker, as its tools/gh_release.py lays one out, with these two programs. */
export async function firecrackerRelease(programs) {
  const folder = scratch("firecracker");
  const suffix = `v1.16.1-${MACHINE}`;
  for (const [name, content] of Object.entries(programs))
    await Bun.write(join(folder, `release-${suffix}`, `${name}-${suffix}`), content);
  await sh(
    'cd "$1"; tar -I "gzip -1" -cf "$2" release-*/*; sha256sum "$2" > "$2.sha256.txt"',
    folder,
    FIRECRACKER_ARCHIVE,
  );
  return folder;
}

/** Serves each folder under its name. `faults` may answer a request instead. */
export function serveFolders(hostname, folders, faults = (_name) => undefined) {
  return Bun.serve({
    hostname,
    port: 0,
    idleTimeout: 0,
    async fetch(request) {
      const [, folder, name = ""] = new URL(request.url).pathname.split("/");
      const file = Bun.file(join(folders[folder] ?? "/nonexistent", name));
      return faults(name) ?? ((await file.exists()) ? new Response(file) : new Response("", { status: 404 }));
    },
  });
}
