// The stages of the top-level Dockerfile that need package repositories. Tests build the rest on these cached layers.
import { existsSync } from "node:fs";
import { join } from "node:path";
import { need, ROOT, run } from "../../install/build/tools.ts";
import { THOROUGH } from "./host.ts";
import { bootstrap, CACHE } from "./mmdebstrap.ts";

const FOLDER = join(CACHE, "container-1");
const BASE = "localhost/aenv-test-base";
const AUTHORITIES = "usr/local/share/ca-certificates";

export const PREPARED_IMAGES = join(FOLDER, "podman/images");
/** The whole build from source, which only a thorough run makes. */
export const FROM_SOURCE = "localhost/aenv-from-source";
export const BUILD = [
  "build",
  "--layers",
  "--format=docker",
  "--pull=never",
  "--network=host",
  `--build-arg=BASE=${BASE}`,
];

/** Podman with all its state in `folder`. Debian 12's crun refuses a host that mixes cgroup v1 and v2. */
export function podmanIn(folder: string): string[] {
  const places = { root: "images", runroot: "run", tmpdir: "tmp", "network-config-dir": "networks" };
  return [
    need("podman", "podman"),
    ...Object.entries(places).map(([flag, name]) => `--${flag}=${join(folder, name)}`),
    `--runtime=${need("runc", "runc")}`,
    "--storage-driver=overlay",
    "--cgroup-manager=cgroupfs",
    "--events-backend=none",
  ];
}

export function hasContainerBase(): boolean {
  return existsSync(PREPARED_IMAGES);
}

export function prepare(): void {
  const archive = join(FOLDER, "base.tar");
  if (!existsSync(FOLDER)) {
    bootstrap(FOLDER, "apt", "true", (tar, layers) => {
      // The host's package sources may be signed by an authority of its own.
      const own = existsSync(`/${AUTHORITIES}`) ? ["-C", "/", AUTHORITIES] : [];
      run([...tar, "-cf", join(layers, "base.tar"), ".", ...own]);
    });
  }
  const podman = podmanIn(join(FOLDER, "podman"));
  if (!Bun.spawnSync([...podman, "image", "exists", BASE]).success) {
    const variables = [
      "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
      "NODE_EXTRA_CA_CERTS=/etc/ssl/certs/ca-certificates.crt",
    ];
    run([...podman, "import", ...variables.map((each) => `--change=ENV ${each}`), archive, BASE]);
  }
  run([...podman, ...BUILD, "--target=runtime", "--tag=aenv-runtime", ROOT]);
  if (THOROUGH) run([...podman, ...BUILD, "--build-arg=FIRECRACKER=no", `--tag=${FROM_SOURCE}`, ROOT]);
}
