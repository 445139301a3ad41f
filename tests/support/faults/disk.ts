import { mkdtempSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { localHost, sh } from "../host.ts";

/** A host whose home is on an ext4 of its own, which can fill up, or lose its power. */
export async function hostWithDisk(size, wrap = async (_home) => []) {
  const folder = mkdtempSync(join(tmpdir(), "disk"));
  const home = join(folder, "home");
  // A long commit interval, so that only what was flushed outlives a power cut.
  const mount = () => sh('mount -o loop,commit=600 "$1/image" "$1/home"', folder);
  await sh('cd "$1"; mkdir home; mke2fs -q -t ext4 -m 0 -E lazy_journal_init image "$2"', folder, size);
  await mount();
  return {
    ...(await localHost({ home, wrapper: await wrap(home) })),
    /** Once nothing uses it. */
    remount: () => sh('umount "$1"', home).then(mount),
    close: () => sh('umount -l "$1/home"; rm -rf "$1"', folder),
  };
}
