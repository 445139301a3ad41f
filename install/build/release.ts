/** `bun run release [--arch ARCH]... [--server-only] [--out FOLDER]`: makes a release's files from dist/aenv and the source. */
import { copyFileSync, existsSync, mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { parseArgs } from "node:util";
import { messageOf } from "../../src/base/errors.ts";
import { consoleMetafileOf } from "./console.ts";
import { compileCli, fetchRuntimes, PLATFORMS, type Platform, runtimeOf } from "./release-cli.ts";
import { notices } from "./release-notices.ts";
import { buildServer, metafileOf } from "./server.ts";
import { assetOf, NATIVE, type Target, targetFor } from "./target.ts";
import { need, ROOT, run } from "./tools.ts";

const OUR_FILES = /^(aenv[-.].*|install\.sh|SHA256SUMS)$/;

/** The host's programs take glibc from wherever they run, and a newer build machine can raise what they need. */
function oldestGlibc(targets: Target[]): string {
  const programs = targets.flatMap((target) => [
    ...["shim.so", "aenv-keeper", "aenv-ext4"].map((name) => assetOf(target, name)),
    runtimeOf(`linux-${target.arch}`),
  ]);
  const headers = run([need("objdump", "binutils"), "-p", ...programs]).toString();
  return `2.${Math.max(...[...headers.matchAll(/GLIBC_2\.(\d+)/g)].map(([, minor]) => Number(minor)))}`;
}

function publishedAt(): string {
  const url = process.env.AENV_RELEASE_URL?.trim() ?? "";
  if (url && !/^(https?|file):\/\/[^\s']+$/.test(url)) throw new Error(`AENV_RELEASE_URL is not a URL: ${url}`);
  return url;
}

function installScript(url: string, targets: Target[]): string {
  return readFileSync(join(ROOT, "install/install.sh"), "utf8")
    .replace(/^PUBLISHED_AT=.*/m, () => `PUBLISHED_AT='${url}'`)
    .replace(/^OLDEST_GLIBC=.*/m, `OLDEST_GLIBC=${oldestGlibc(targets)}`);
}

function empty(folder: string): void {
  const names = existsSync(folder) ? readdirSync(folder) : [];
  const foreign = names.find((name) => !OUR_FILES.test(name));
  if (foreign) throw new Error(`${folder} holds ${foreign}, which is no part of a release: name an empty folder`);
  for (const name of names) rmSync(join(folder, name));
  mkdirSync(folder, { recursive: true });
}

async function addServer(folder: string, target: Target): Promise<void> {
  const name = `aenv-linux-${target.arch}`;
  copyFileSync(target === NATIVE ? join(NATIVE.dist, "aenv") : await buildServer(target), join(folder, name));
  const bundled = [metafileOf(target), consoleMetafileOf(target)].flatMap((path) =>
    Object.keys(JSON.parse(readFileSync(path, "utf8")).inputs),
  );
  writeFileSync(join(folder, `${name}.NOTICES.txt`), notices(bundled, target));
}

async function release(folder: string, targets: Target[], serverOnly: boolean): Promise<void> {
  const url = publishedAt();
  empty(folder);
  for (const target of targets) await addServer(folder, target);
  writeFileSync(join(folder, "install.sh"), installScript(url, targets), { mode: 0o755 });
  copyFileSync(join(ROOT, "install/aenv.service"), join(folder, "aenv.service"));
  if (!serverOnly) {
    fetchRuntimes();
    const inputs: string[] = [];
    for (const platform of Object.keys(PLATFORMS) as Platform[]) {
      inputs.push(...Object.keys((await compileCli(platform, join(folder, `aenv-cli-${platform}`))).inputs));
    }
    writeFileSync(join(folder, "aenv-cli.NOTICES.txt"), notices(inputs));
  }
  writeFileSync(join(folder, "SHA256SUMS"), run(["sha256sum", ...readdirSync(folder).sort()], { cwd: folder }));
}

try {
  const { values } = parseArgs({
    options: { arch: { type: "string", multiple: true }, out: { type: "string" }, "server-only": { type: "boolean" } },
  });
  const folder = resolve(values.out ?? join(ROOT, "dist/release"));
  await release(folder, (values.arch ?? [NATIVE.arch]).map(targetFor), values["server-only"] ?? false);
  console.log(`Made a release in ${folder}`);
} catch (error) {
  console.error(`The release failed: ${error instanceof AggregateError ? error.errors.join("\n") : messageOf(error)}`);
  process.exit(1);
}
