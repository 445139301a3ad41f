/** `bun run release [--server-only] [--out FOLDER]`: makes a release's files from dist/aenv and the source. */
import { copyFileSync, existsSync, mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { parseArgs } from "node:util";
import { messageOf } from "../../src/base/errors.ts";
import { compileCli, fetchRuntimes, HOST, PLATFORMS, type Platform } from "./release-cli.ts";
import { notices } from "./release-notices.ts";
import { ASSETS, METAFILE, need, ROOT, run } from "./tools.ts";

const OUR_FILES = /^(aenv[-.].*|install\.sh|SHA256SUMS)$/;

/** The host's programs take glibc from wherever they run, and a newer build machine can raise what they need. */
function oldestGlibc(): string {
  const programs = ["shim.so", "aenv-keeper", "aenv-ext4"].map((name) => join(ASSETS, name));
  const headers = run([need("objdump", "binutils"), "-p", ...programs, process.execPath]).toString();
  return `2.${Math.max(...[...headers.matchAll(/GLIBC_2\.(\d+)/g)].map(([, minor]) => Number(minor)))}`;
}

function installScript(): string {
  const url = process.env.AENV_RELEASE_URL?.trim() ?? "";
  if (url && !/^(https?|file):\/\/[^\s']+$/.test(url)) throw new Error(`AENV_RELEASE_URL is not a URL: ${url}`);
  return readFileSync(join(ROOT, "install/install.sh"), "utf8")
    .replace(/^PUBLISHED_AT=.*/m, () => `PUBLISHED_AT='${url}'`)
    .replace(/^OLDEST_GLIBC=.*/m, `OLDEST_GLIBC=${oldestGlibc()}`);
}

function empty(folder: string): void {
  const names = existsSync(folder) ? readdirSync(folder) : [];
  const foreign = names.find((name) => !OUR_FILES.test(name));
  if (foreign) throw new Error(`${folder} holds ${foreign}, which is no part of a release: name an empty folder`);
  for (const name of names) rmSync(join(folder, name));
  mkdirSync(folder, { recursive: true });
}

async function release(folder: string, serverOnly: boolean): Promise<void> {
  const script = installScript();
  empty(folder);
  writeFileSync(join(folder, "install.sh"), script, { mode: 0o755 });
  copyFileSync(join(ROOT, "install/aenv.service"), join(folder, "aenv.service"));
  copyFileSync(join(ROOT, "dist/aenv"), join(folder, `aenv-${HOST}`));
  const bundled = Object.keys(JSON.parse(readFileSync(METAFILE, "utf8")).inputs);
  writeFileSync(join(folder, `aenv-${HOST}.NOTICES.txt`), notices(bundled, { system: true }));
  if (!serverOnly) {
    fetchRuntimes();
    const inputs: string[] = [];
    for (const platform of Object.keys(PLATFORMS) as Platform[]) {
      inputs.push(...Object.keys((await compileCli(platform, join(folder, `aenv-cli-${platform}`))).inputs));
    }
    writeFileSync(join(folder, "aenv-cli.NOTICES.txt"), notices(inputs, { system: false }));
  }
  writeFileSync(join(folder, "SHA256SUMS"), run(["sha256sum", ...readdirSync(folder).sort()], { cwd: folder }));
}

try {
  const { values } = parseArgs({ options: { out: { type: "string" }, "server-only": { type: "boolean" } } });
  const folder = resolve(values.out ?? join(ROOT, "dist/release"));
  await release(folder, values["server-only"] ?? false);
  console.log(`Made a release in ${folder}`);
} catch (error) {
  console.error(`The release failed: ${error instanceof AggregateError ? error.errors.join("\n") : messageOf(error)}`);
  process.exit(1);
}
