// Builds Debian root file systems from the host's package sources, and keeps what is made of them in the test cache.
import { existsSync, mkdirSync, mkdtempSync, readFileSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { need, run } from "../../install/build/tools.ts";

export const CACHE = process.env.AENV_TEST_CACHE || "/var/cache/aenv-tests";
export const UNWANTED = ["/usr/share/doc/*", "/usr/share/man/*", "/usr/share/locale/*", "/usr/share/info/*"];

/** The release and the sources of the host's apt, as mmdebstrap's arguments around its `root`. Writes `aptOptions`. */
export function fromHostSources(root: string, aptOptions: string): string[] {
  const release = /^VERSION_CODENAME="?(\w+)/m.exec(readFileSync("/etc/os-release", "utf8"))?.[1] ?? "stable";
  const sources = new Bun.Glob("sources.list{,.d/*.list,.d/*.sources}");
  const sourceFiles = ["sources.list", ...new Bun.Glob("sources.list.d/*").scanSync("/etc/apt")]
    .filter((name) => sources.match(name))
    .map((name) => join("/etc/apt", name))
    .filter((path) => existsSync(path) && /^\s*(deb|Types:)/m.test(readFileSync(path, "utf8")));
  // Whatever the host's apt needs to reach its sources, such as a proxy.
  const settings = run(["apt-config", "dump", "Acquire"]).toString().split("\n");
  writeFileSync(aptOptions, `${settings.filter((line) => /^Acquire::(https?::|Check-)/i.test(line)).join("\n")}\n`);
  return [`--aptopt=${aptOptions}`, release, root, ...sourceFiles];
}

/**
 * Installs `packages`, runs `setUp` (no single quotes) inside the result, and has `pack` write layers of it into a
 * folder. That folder becomes `folder` once it is complete.
 */
export function bootstrap(
  folder: string,
  packages: string,
  setUp: string,
  pack: (tar: string[], layers: string) => void,
): void {
  mkdirSync(CACHE, { recursive: true });
  const work = mkdtempSync(join(CACHE, "building-"));
  const [root, layers, aptOptions] = ["root", "layers", "apt.conf"].map((name) => join(work, name));
  try {
    run([
      need("mmdebstrap", "mmdebstrap"),
      "--variant=apt",
      `--include=${packages}`,
      "--dpkgopt=force-unsafe-io",
      ...UNWANTED.map((pattern) => `--dpkgopt=path-exclude=${pattern}`),
      `--customize-hook=chroot "$1" sh -c '${setUp}'`,
      ...fromHostSources(root, aptOptions),
    ]);
    mkdirSync(layers);
    pack(["tar", "-C", root, "--numeric-owner", "--xattrs", "--xattrs-include=*", "--sort=name"], layers);
    if (!existsSync(folder)) renameSync(layers, folder);
  } finally {
    // An interrupted mmdebstrap can leave the host's /dev mounted in there.
    if (existsSync(root)) run(["rm", "-rf", "--one-file-system", root]);
    rmSync(work, { recursive: true });
  }
}
