import { afterAll, beforeAll } from "bun:test";
import { mkdtempSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { requireIsolation, sh } from "../support/host.ts";
import { PREPARED_IMAGES, podmanIn } from "../support/prepare-container.ts";

/** A Podman for the tests of the enclosing block. It reads the prepared layers, and leaves nothing behind. */
export function usePodman() {
  let folder;
  const podman = async (...args) =>
    (await sh('"$@"', ...podmanIn(folder), `--storage-opt=overlay.imagestore=${PREPARED_IMAGES}`, ...args)).trim();

  beforeAll(() => {
    requireIsolation();
    folder = mkdtempSync(join(tmpdir(), "podman-"));
  });

  afterAll(async () => {
    await podman("stop", "--all");
    await podman("rm", "--all");
    await sh('umount -R "$1/images/overlay" 2>/dev/null || true; rm -rf --one-file-system "$1"', folder);
  }, 600_000);

  return podman;
}
