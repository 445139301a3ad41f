/** Compiles the CLI alone, for any platform. */
import { mkdirSync, writeFileSync } from "node:fs";
import { join, resolve } from "node:path";
import type { BuildMetafile, BunPlugin } from "bun";
import { NATIVE } from "./target.ts";
import { CACHE, ROOT, run } from "./tools.ts";

/** Each platform as the release names it, with Bun's name for it and the npm package of Bun's executable. */
export const PLATFORMS = {
  "linux-x86_64": { target: "bun-linux-x64", runtime: "@oven/bun-linux-x64" },
  "linux-arm64": { target: "bun-linux-arm64", runtime: "@oven/bun-linux-aarch64" },
  "darwin-x86_64": { target: "bun-darwin-x64", runtime: "@oven/bun-darwin-x64" },
  "darwin-arm64": { target: "bun-darwin-arm64", runtime: "@oven/bun-darwin-aarch64" },
} as const;
export type Platform = keyof typeof PLATFORMS;

export const HOST: Platform = `linux-${NATIVE.arch}`;
const RUNTIMES: string = join(CACHE, `bun-${Bun.version}`);

/** Gets this version of Bun for the other platforms, which Bun's own client checks against the registry's digests. */
export function fetchRuntimes(): void {
  const wanted = Object.entries(PLATFORMS).filter(([platform]) => platform !== HOST);
  const dependencies = Object.fromEntries(wanted.map(([, { runtime }]) => [runtime, Bun.version]));
  mkdirSync(RUNTIMES, { recursive: true });
  writeFileSync(join(RUNTIMES, "package.json"), JSON.stringify({ private: true, dependencies }));
  run([process.execPath, "install", "--silent", "--ignore-scripts", "--os=*", "--cpu=*"], { cwd: RUNTIMES });
}

/** The executable of Bun that a platform's binary is made from. */
export function runtimeOf(platform: Platform): string {
  return platform === HOST ? process.execPath : join(RUNTIMES, "node_modules", PLATFORMS[platform].runtime, "bin/bun");
}

/** Commands load the server's code by `import()`, and what they share with it by `import`. */
const withoutServer: BunPlugin = {
  name: "without-server",
  setup(build): void {
    build.onResolve({ filter: /\/src\// }, ({ kind, path, importer, resolveDir }) => {
      const crosses =
        importer.startsWith(join(ROOT, "cli/")) && resolve(resolveDir, path).startsWith(join(ROOT, "src/"));
      if (kind !== "dynamic-import" || !crosses) return undefined;
      return { path: join(ROOT, "install/release", importer.endsWith("/doctor.ts") ? "no-host.ts" : "no-server.ts") };
    });
  },
};

export async function compileCli(platform: Platform, outfile: string): Promise<BuildMetafile> {
  const [{ target }, executablePath] = [PLATFORMS[platform], runtimeOf(platform)];
  const { metafile } = await Bun.build({
    entrypoints: [join(ROOT, "cli/main.ts")],
    compile: { target, executablePath, outfile, autoloadDotenv: false, autoloadBunfig: false },
    minify: true,
    bytecode: true,
    format: "esm",
    splitting: true,
    metafile: true,
    plugins: [withoutServer],
  });
  return metafile as BuildMetafile;
}
