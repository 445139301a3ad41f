import { afterAll, beforeAll, expect, setDefaultTimeout, test } from "bun:test";
import { randomBytes } from "node:crypto";
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { buildApplier } from "../../../install/build/ext4.ts";
import { NATIVE } from "../../../install/build/target.ts";
import { MAX_LAYERS } from "../../../src/storage/image/convert.ts";
import { decompressed, ExpansionLimit, FREE_EXPANSION_BYTES } from "../../../src/storage/image/layer/decompress.ts";
import { debugfs, imageOf, PlainDisks } from "../../support/disks.ts";
import { tarOf } from "../../support/tar.ts";

setDefaultTimeout(120_000);
const disks = new PlainDisks();
beforeAll(() => buildApplier(NATIVE));
afterAll(() => disks[Symbol.dispose]());

const MIB = 2 ** 20;
const zeros = Buffer.alloc(MIB);
const unended = (members) => tarOf(members).subarray(0, -1024);
/** Both formats allow one stream after another, so a bomb costs nothing to make. */
const repeated = (packed, times) => Buffer.concat(Array(times).fill(packed));
const convert = (...blobs) => disks.convert(imageOf(...blobs), { expansion: new ExpansionLimit(8 * MIB) });

const BOMBS = {
  "zeros after the archive's end": zeros,
  "one file, written again and again": unended([{ path: "same", content: zeros }]),
  "entries that are passed over": unended([{ path: ".wh..wh.plnk/x", content: zeros }]),
  "whiteouts without end": repeated(unended([{ path: ".wh.nothing" }]), 2048),
};

test.each(Object.keys(BOMBS))("a layer of %s is refused after a small part of it", async (name) => {
  for (const pack of [Bun.gzipSync, Bun.zstdCompressSync]) {
    const image = imageOf(repeated(pack(BOMBS[name]), 20_000));
    const { open, size } = image.layers[0];
    let read = 0;
    image.layers[0].open = async function* () {
      for await (const chunk of open())
        for (let at = 0; at < chunk.length; at += 4096) {
          read += 4096;
          yield chunk.subarray(at, at + 4096);
        }
    };
    const failure = disks.convert(image, { expansion: new ExpansionLimit(8 * MIB) });
    await expect(failure).rejects.toMatchObject({ kind: "too_large", message: expect.stringContaining("over 8 MiB") });
    expect(read).toBeLessThan(size / 4);
  }
});

test("the layers of an image share one limit on expansion, which ordinary files do not use up", async () => {
  const layerOf = (path, content) => Bun.zstdCompressSync(tarOf([{ path, content }]));
  await expect(convert(...["a", "b"].map((path) => layerOf(path, Buffer.alloc(5 * MIB))))).rejects.toThrow("layer 2/2");
  expect(debugfs(await convert(layerOf("c", randomBytes(5 * MIB).toString("hex"))), "stat c")).toContain("10485760");
  await expect(convert(...Array(MAX_LAYERS + 1).fill(tarOf([])))).rejects.toThrow("over 256 layers");
});

test("a file that is larger than the disk is refused by its header", async () => {
  const header = tarOf([{ path: "huge", content: Buffer.alloc(20 * MIB) }]).subarray(0, 512);
  const image = imageOf(Buffer.concat([Bun.gzipSync(header), repeated(Bun.gzipSync(zeros), 20)]));
  await expect(disks.convert(image, { sizeBytes: 16 * MIB })).rejects.toThrow("--disk-size-mb");
});

test("a zstd frame cannot ask for a window of 2 GiB", async () => {
  const frame = (exponent) => Buffer.of(0x28, 0xb5, 0x2f, 0xfd, 0, (exponent - 10) << 3, 0x09, 0, 0, 0x78);
  const unpack = async (bytes) =>
    `${Buffer.concat(await Array.fromAsync(decompressed(imageOf(bytes).layers[0].open())))}`;
  expect(await unpack(frame(27))).toBe("x");
  await expect(unpack(frame(31))).rejects.toThrow("does not decompress");
});

test("paths and links that name the host's files reach only the image's", async () => {
  const [victim, created] = ["victim", "created"].map((name) => join(disks.folder, name));
  writeFileSync(victim, "host");
  const up = "../".repeat(20);
  const disk = await convert(
    tarOf([
      { path: "out", type: "symlink", target: disks.folder },
      { path: "up", type: "symlink", target: up + disks.folder },
      ...[victim, up + victim, "out/victim", "up/created"].map((path) => ({ path, content: "image" })),
    ]),
    tarOf([{ path: "hard", type: "link", target: up + victim }, { path: "out/.wh.victim" }]),
  );
  expect([debugfs(disk, "cat hard"), readFileSync(victim, "utf8"), existsSync(created)]).toEqual([
    "image",
    "host",
    false,
  ]);
});

test.skipIf(!process.env.AENV_TEST_THOROUGH)(
  "a bomb of 1 TiB takes little memory (needs AENV_TEST_THOROUGH)",
  async () => {
    const bomb = imageOf(repeated(Bun.zstdCompressSync(Buffer.alloc(64 * MIB)), 16_384));
    const before = process.memoryUsage.rss();
    let [size, peak] = [0, 0];
    const drain = async () => {
      for await (const chunk of decompressed(bomb.layers[0].open())) {
        size += chunk.length;
        peak = Math.max(peak, process.memoryUsage.rss());
      }
    };
    await expect(drain()).rejects.toThrow("over 4096 MiB");
    expect(size).toBeLessThan(1.1 * FREE_EXPANSION_BYTES);
    expect(peak - before).toBeLessThan(512 * MIB);
  },
);
