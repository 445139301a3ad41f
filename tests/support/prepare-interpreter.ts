// A base for install/code-interpreter/Dockerfile that already has its packages, since tests have no network.
import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { need, run } from "../../install/build/tools.ts";
import { bootstrap, CACHE, UNWANTED } from "./mmdebstrap.ts";
import { pushImage, type TestRegistry } from "./registry.ts";

const PACKAGES =
  "python3-ipykernel,python3-jupyter-client,python3-matplotlib,python3-numpy,python3-pandas,python3-pip,python3-tornado,python-is-python3,sudo";
const SET_UP = "rm -f /etc/apt/apt.conf.d/99mmdebstrap";
// Half of what these packages pull in, such as a compiler. No test uses it, and every run would have to unpack it.
const LEFT_OUT = [
  ...["include", "lib/gcc", "libexec/gcc", "bin/*lto-dump*", "share/unicode", "lib/python3.*/config-*", "lib/*.a"],
  ...["sympy", "pythran", "scipy", "*/tests"].map((name) => `lib/python3/dist-packages/${name}`),
];
const FOLDER = join(
  CACHE,
  `interpreter-${Bun.hash(JSON.stringify([PACKAGES, SET_UP, UNWANTED, LEFT_OUT])).toString(16)}`,
);
const LAYER = "1.tar.zst";

export function hasInterpreterBase(): boolean {
  return existsSync(FOLDER);
}

/** Pushes the image and returns its full reference. */
export function pushInterpreterBase(registry: TestRegistry, name: string): Promise<string> {
  return pushImage(registry, name, { layers: [readFileSync(join(FOLDER, LAYER))], config: { Cmd: ["bash"] } });
}

export function prepare(): void {
  if (hasInterpreterBase()) return;
  bootstrap(FOLDER, PACKAGES, SET_UP, (tar, layers) => {
    const excluded = LEFT_OUT.map((path) => `--exclude=./usr/${path}`);
    run([...tar, "-I", need("zstd", "zstd"), "-cf", join(layers, LAYER), ...excluded, "."]);
  });
}
