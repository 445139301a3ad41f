/** The architecture that a server is built for, and where that architecture's compilers and packages come from. */
import { existsSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { ForeignPackages } from "./foreign-packages.ts";
import { CACHE, need, ROOT, run } from "./tools.ts";

/** Each as the release names it, with Debian's name for it and the compiler's. */
const ARCHITECTURES = {
  x86_64: { debian: "amd64", machine: "x86_64" },
  arm64: { debian: "arm64", machine: "aarch64" },
} as const;
export type Architecture = keyof typeof ARCHITECTURES;

export interface Target {
  arch: Architecture;
  debianArch: string;
  /** Holds the binary, and in `assets` all that is embedded in it. */
  dist: string;
  /** Downloads and intermediate files, kept between builds. */
  cache: string;
  /** Finds a package's file, by the absolute path that it has when installed. */
  file(path: string, systemPackage: string): string;
  /** The command of a C compiler that links to glibc, and finds the headers and libraries of these packages. */
  gcc(...libraries: string[]): string[];
  muslGcc(): string[];
  /** The command that runs one of its static programs on this machine. */
  command(program: string): string[];
  aptOptions(): string[];
  /** Fields of a package, in the format of `dpkg-query`. */
  query(systemPackage: string, format: string): string;
}

const OWN: Architecture = process.arch === "x64" ? "x86_64" : "arm64";

export const NATIVE: Target = {
  arch: OWN,
  debianArch: ARCHITECTURES[OWN].debian,
  dist: join(ROOT, "dist"),
  cache: CACHE,
  file: need,
  gcc: () => [need("gcc", "gcc")],
  muslGcc: () => [need("musl-gcc", "musl-tools")],
  command: (program) => [program],
  aptOptions: () => [],
  query: (name, format) => run(["dpkg-query", "-W", "-f", format, name]).toString(),
};

function crossTarget(arch: Architecture): Target {
  const { debian, machine } = ARCHITECTURES[arch];
  const cache = join(CACHE, arch);
  const packages = new ForeignPackages(debian, cache);
  const tool = (name: string, systemPackage: string): string =>
    need(name, systemPackage, `install/bootstrap.sh --arch ${arch}`);
  const compiler = (): string => tool(`${machine}-linux-gnu-gcc`, `gcc-${machine.replace("_", "-")}-linux-gnu`);
  const file = (path: string, name: string): string => {
    const found = join(packages.unpacked(name), path);
    if (!existsSync(found)) throw new Error(`The package ${name} for ${debian} has no ${path}`);
    return found;
  };
  const searchFlags = (root: string): string[] => [
    ...["usr/include", `usr/include/${machine}-linux-gnu`].flatMap((folder) => ["-isystem", join(root, folder)]),
    `-L${join(root, `usr/lib/${machine}-linux-gnu`)}`,
  ];
  /** musl's wrapper only hands gcc these specs, which name musl's folders as they are when installed. */
  const muslGcc = (): string[] => {
    const [root, specs] = [packages.unpacked("musl-dev"), join(cache, "musl-gcc.specs")];
    const installed = readFileSync(file(`/usr/lib/${machine}-linux-musl/musl-gcc.specs`, "musl-dev"), "utf8");
    writeFileSync(
      specs,
      installed.replace(/\/usr\/(include|lib)\//g, (folder) => root + folder),
    );
    return [compiler(), "-specs", specs];
  };
  return {
    arch,
    debianArch: debian,
    dist: join(ROOT, "dist", arch),
    cache,
    file,
    gcc: (...libraries) => [compiler(), ...libraries.flatMap((name) => searchFlags(packages.unpacked(name)))],
    muslGcc,
    command: (program) => [tool(`qemu-${machine}`, "qemu-user"), program],
    aptOptions: () => packages.aptOptions(),
    query: (name, format) => run(["dpkg-deb", "-W", "--showformat", format, file("/package.deb", name)]).toString(),
  };
}

export function targetFor(arch: string): Target {
  if (!Object.hasOwn(ARCHITECTURES, arch))
    throw new Error(`--arch must be ${Object.keys(ARCHITECTURES).join(" or ")}, not "${arch}"`);
  return arch === OWN ? NATIVE : crossTarget(arch as Architecture);
}

export function assetOf({ dist }: Target, name: string): string {
  return join(dist, "assets", name);
}

/** Calls `make` with the path of the asset `name`, unless it was already made from these same input files. */
export async function buildAsset(
  target: Target,
  name: string,
  inputs: string[],
  make: (output: string) => void | Promise<void>,
): Promise<void> {
  const output = assetOf(target, name);
  const stamp = join(target.cache, `${name}.stamp`);
  const digest = inputs.map((input) => Bun.hash(readFileSync(input))).join();
  if (existsSync(output) && existsSync(stamp) && readFileSync(stamp, "utf8") === digest) return;
  for (const folder of [dirname(output), target.cache]) mkdirSync(folder, { recursive: true });
  await make(output);
  writeFileSync(stamp, digest);
}
