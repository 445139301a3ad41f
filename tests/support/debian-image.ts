// A real Debian image for the end-to-end tests. Building it needs the host's package sources, which tests cannot
// reach, so run `bun tests/support/prepare.ts` first.
import { existsSync, mkdirSync, mkdtempSync, readFileSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { need, run } from "../../install/build/tools.ts";
import { pushImage, type TestRegistry } from "./registry.ts";
import { tarOf } from "./tar.ts";

const PACKAGES = "python3,python-is-python3,git,ncurses-bin,sudo,curl,ca-certificates,procps,iproute2";
const SET_UP = [
  "useradd --create-home --uid 1000 --shell /bin/bash user",
  'echo "user ALL=(ALL) NOPASSWD:ALL" > /etc/sudoers.d/user',
  "chmod 440 /etc/sudoers.d/user",
  "echo lower > /etc/removed-by-whiteout",
  "rm -f /etc/apt/apt.conf.d/99mmdebstrap",
].join(" && ");
const UNWANTED = ["/usr/share/doc/*", "/usr/share/man/*", "/usr/share/locale/*", "/usr/share/info/*"];
const SECOND_LAYER = ["./usr/lib/python3", "./usr/share"];

const CACHE = process.env.AENV_TEST_CACHE || "/var/cache/aenv-tests";
const FOLDER = join(
  CACHE,
  `debian-${Bun.hash(JSON.stringify([PACKAGES, SET_UP, UNWANTED, SECOND_LAYER])).toString(16)}`,
);
const LAYER_FILES = ["1.tar.gz", "2.tar.zst"];

export const DEBIAN_PATH = "/opt/tools/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/** Pushes the image, in a gzip, a zstd and a plain layer, and returns its full reference. */
export async function pushDebianImage(registry: TestRegistry, name: string): Promise<string> {
  if (!hasDebianImage()) throw new Error("the Debian test image is not built: run `bun tests/support/prepare.ts`");
  const tools = tarOf([
    { path: "etc/.wh.removed-by-whiteout" },
    { path: "opt/tools/bin/hello-tool", mode: 0o755, content: "#!/bin/sh\necho hello from hello-tool\n" },
    { path: "opt/tools/bin/hello-link", type: "link", target: "opt/tools/bin/hello-tool" },
    { path: "opt/tools/labelled", content: "labelled\n", xattrs: { "user.label": "kept" } },
  ]);
  return pushImage(registry, name, {
    layers: [...LAYER_FILES.map((file) => readFileSync(join(FOLDER, file))), tools],
    config: { User: "user", WorkingDir: "/home/user", Env: [`PATH=${DEBIAN_PATH}`, "LANG=C.UTF-8"], Cmd: ["bash"] },
  });
}

export function hasDebianImage(): boolean {
  return existsSync(FOLDER);
}

function build(): void {
  mkdirSync(CACHE, { recursive: true });
  const work = mkdtempSync(join(CACHE, "building-"));
  const [root, layers, aptOptions] = ["root", "layers", "apt.conf"].map((name) => join(work, name));
  try {
    const release = /^VERSION_CODENAME="?(\w+)/m.exec(readFileSync("/etc/os-release", "utf8"))?.[1] ?? "stable";
    const sources = new Bun.Glob("sources.list{,.d/*.list,.d/*.sources}");
    const sourceFiles = ["sources.list", ...new Bun.Glob("sources.list.d/*").scanSync("/etc/apt")]
      .filter((name) => sources.match(name))
      .map((name) => join("/etc/apt", name))
      .filter((path) => existsSync(path) && /^\s*(deb|Types:)/m.test(readFileSync(path, "utf8")));
    // Whatever the host's apt needs to reach its sources, such as a proxy.
    const settings = run(["apt-config", "dump", "Acquire"]).toString().split("\n");
    writeFileSync(aptOptions, `${settings.filter((line) => /^Acquire::(https?::|Check-)/i.test(line)).join("\n")}\n`);
    run([
      need("mmdebstrap", "mmdebstrap"),
      "--variant=apt",
      `--include=${PACKAGES}`,
      `--aptopt=${aptOptions}`,
      "--dpkgopt=force-unsafe-io",
      ...UNWANTED.map((pattern) => `--dpkgopt=path-exclude=${pattern}`),
      `--customize-hook=chroot "$1" sh -c '${SET_UP}'`,
      release,
      root,
      ...sourceFiles,
    ]);
    mkdirSync(layers);
    const tar = ["tar", "-C", root, "--numeric-owner", "--xattrs", "--xattrs-include=*", "--sort=name"];
    const excluded = SECOND_LAYER.map((path) => `--exclude=${path}`);
    run([...tar, "-I", "gzip -1", "-cf", join(layers, LAYER_FILES[0]), ...excluded, "."]);
    run([...tar, "-I", need("zstd", "zstd"), "-cf", join(layers, LAYER_FILES[1]), ...SECOND_LAYER]);
    if (!hasDebianImage()) renameSync(layers, FOLDER);
  } finally {
    // An interrupted mmdebstrap can leave the host's /dev mounted in there.
    if (existsSync(root)) run(["rm", "-rf", "--one-file-system", root]);
    rmSync(work, { recursive: true });
  }
}

export function prepareDebianImage() {
  if (!hasDebianImage()) build();
}
