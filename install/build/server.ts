/** Makes the server for one architecture, with everything that it needs inside. */
import { cpSync, readFileSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { buildBaseImage } from "./base-image.ts";
import { buildConsole } from "./console.ts";
import { buildApplier } from "./ext4.ts";
import { buildGuest } from "./guest.ts";
import { buildKeeper } from "./keeper.ts";
import { buildMergeable } from "./mergeable.ts";
import { fetchRuntimes, PLATFORMS, runtimeOf } from "./release-cli.ts";
import { buildShim } from "./shim.ts";
import { assetOf, NATIVE, type Target } from "./target.ts";
import { ROOT, run } from "./tools.ts";

/** Without the `--no-` flags the binary would read .env, and run bunfig.toml's preload, from wherever it is started. */
const COMPILE_FLAGS: string[] = [
  "--compile",
  "--minify",
  "--bytecode",
  "--format=esm",
  "--splitting",
  "--no-compile-autoload-dotenv",
  "--no-compile-autoload-bunfig",
];

/** Lists the source files that went into its binary. */
export function metafileOf({ cache }: Target): string {
  return join(cache, "aenv.meta.json");
}

function runtimeFlags(target: Target): string[] {
  if (target === NATIVE) return [];
  fetchRuntimes();
  const platform = `linux-${target.arch}` as const;
  return [`--target=${PLATFORMS[platform].target}`, `--compile-executable-path=${runtimeOf(platform)}`];
}

function compile(target: Target): string {
  const { dist } = target;
  rmSync(assetOf(target, "migrations"), { recursive: true, force: true });
  cpSync(join(ROOT, "src/db/migrations"), assetOf(target, "migrations"), { recursive: true });
  const unpacked = ["kernel.zst", "initramfs.zst", "aenv-ext4"];
  const digests = unpacked.map((name) => [name, Bun.hash(readFileSync(assetOf(target, name))).toString(16)]);
  writeFileSync(assetOf(target, "digests.json"), JSON.stringify(Object.fromEntries(digests)));
  // A running server keeps the file that it was started from.
  const partial = `aenv.${process.pid}`;
  const entries = ["main", "storage-worker"].map((name) => join(ROOT, `cli/${name}.ts`));
  const files = ["--asset=assets", `--metafile=${metafileOf(target)}`, `--outfile=${partial}`];
  run([process.execPath, "build", ...COMPILE_FLAGS, ...runtimeFlags(target), ...files, ...entries], { cwd: dist });
  renameSync(join(dist, partial), join(dist, "aenv"));
  return join(dist, "aenv");
}

/** Returns the path of the binary. */
export async function buildServer(target: Target): Promise<string> {
  await buildShim(target);
  await buildKeeper(target);
  await buildMergeable(target);
  await buildApplier(target);
  await buildBaseImage(target);
  await buildGuest(target);
  await buildConsole(target);
  return compile(target);
}
