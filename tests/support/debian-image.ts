// A real Debian image for the end-to-end tests. Building it needs the host's package sources, which tests cannot
// reach, so run `bun tests/support/prepare.ts` first.
import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { need, run } from "../../install/build/tools.ts";
import { bootstrap, CACHE, UNWANTED } from "./mmdebstrap.ts";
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
const SECOND_LAYER = ["./usr/lib/python3", "./usr/share"];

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

export function prepareDebianImage() {
  if (hasDebianImage()) return;
  bootstrap(FOLDER, PACKAGES, SET_UP, (tar, layers) => {
    const excluded = SECOND_LAYER.map((path) => `--exclude=${path}`);
    run([...tar, "-I", "gzip -1", "-cf", join(layers, LAYER_FILES[0]), ...excluded, "."]);
    run([...tar, "-I", need("zstd", "zstd"), "-cf", join(layers, LAYER_FILES[1]), ...SECOND_LAYER]);
  });
}
