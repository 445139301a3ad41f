/** Takes the guest kernel from the package manager, without installing it on the host. */
import { existsSync, mkdirSync, readdirSync, readFileSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { NATIVE, type Target } from "./target.ts";
import { need, run } from "./tools.ts";

export interface GuestKernel {
  release: string;
  /** The unpacked packages. */
  tree: string;
  /** The uncompressed kernel, which both VMMs boot. */
  bootable: string;
}

/** Debian 12, later Debian, Ubuntu 22.04 and later Ubuntu. The first that exists is used. */
const metaPackages = ({ debianArch }: Target): string[] => [
  `linux-image-6.12-cloud-${debianArch}`,
  `linux-image-cloud-${debianArch}`,
  "linux-image-virtual-hwe-22.04",
  "linux-image-virtual",
];

/** The fields of the x86 boot protocol's setup header that locate the compressed kernel. */
const BzImage = { setupSectors: 0x1f1, magic: 0x202, payloadOffset: 0x248, payloadLength: 0x24c } as const;
/** By the first two bytes of a stream, in hex. */
const UNPACKERS: Record<string, string> = { "28b5": "zstd", fd37: "xz", "1f8b": "gzip" };

function dependencies(target: Target, name: string, pattern: RegExp): string[] {
  const command = [need("apt-cache", "apt"), ...target.aptOptions(), "depends", "--important", name];
  const listing = Bun.spawnSync(command).stdout.toString();
  return [...listing.matchAll(/Depends: (\S+)/g)].map((match) => match[1] ?? "").filter((found) => pattern.test(found));
}

function kernelPackages(target: Target): string[] {
  const names = metaPackages(target);
  for (const meta of names) {
    const [image] = dependencies(target, meta, /^linux-image-\d/);
    if (image) return [image, ...dependencies(target, image, /^linux-(modules|binary)-\d/)];
  }
  throw new Error(`apt knows none of ${names.join(", ")}: run \`apt-get update\`, or install/bootstrap.sh`);
}

function uncompressed(image: Buffer): Buffer {
  let payload = image;
  if (image.toString("latin1", BzImage.magic, BzImage.magic + 4) === "HdrS") {
    const start = (image.readUInt8(BzImage.setupSectors) + 1) * 512 + image.readUInt32LE(BzImage.payloadOffset);
    // The last four bytes repeat the unpacked size, and only gzip counts them as its own.
    const sizeBytes = UNPACKERS[image.toString("hex", start, start + 2)] === "gzip" ? 0 : 4;
    payload = image.subarray(start, start + image.readUInt32LE(BzImage.payloadLength) - sizeBytes);
  }
  const unpacker = UNPACKERS[payload.toString("hex", 0, 2)];
  return unpacker ? run([need(unpacker, unpacker === "xz" ? "xz-utils" : unpacker), "-dc"], { stdin: payload }) : image;
}

function download(target: Target, tree: string): void {
  const partial = `${tree}.partial`;
  rmSync(partial, { recursive: true, force: true });
  mkdirSync(partial, { recursive: true });
  run([need("apt-get", "apt"), ...target.aptOptions(), "-q", "download", ...kernelPackages(target)], { cwd: partial });
  for (const archive of readdirSync(partial)) {
    run([need("dpkg-deb", "dpkg"), "-x", archive, "."], { cwd: partial });
    rmSync(join(partial, archive));
  }
  if (!existsSync(join(partial, "lib/modules"))) renameSync(join(partial, "usr/lib"), join(partial, "lib"));
  const [release = ""] = readdirSync(join(partial, "lib/modules"));
  run([need("depmod", "kmod"), "-b", partial, release]);
  writeFileSync(join(partial, "bootable"), uncompressed(readFileSync(join(partial, `boot/vmlinuz-${release}`))));
  renameSync(partial, tree);
}

/** Downloads the newest on first use. Remove `.cache/kernel` to move to a later one. */
export function guestKernel(target: Target = NATIVE): GuestKernel {
  const tree = join(target.cache, "kernel");
  if (!existsSync(tree)) download(target, tree);
  const [release = ""] = readdirSync(join(tree, "lib/modules"));
  return { release, tree, bootable: join(tree, "bootable") };
}
