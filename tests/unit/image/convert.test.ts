import { afterAll, beforeAll, expect, setDefaultTimeout, test } from "bun:test";
import { randomBytes } from "node:crypto";
import { readFileSync, statSync } from "node:fs";
import { buildBaseImage } from "../../../install/build/base-image.ts";
import { buildApplier } from "../../../install/build/ext4.ts";
import { NATIVE } from "../../../install/build/target.ts";
import { builtinImage } from "../../../src/storage/image/builtin.ts";
import { debugfs, imageOf, PlainDisks } from "../../support/disks.ts";
import { digestOf } from "../../support/registry.ts";
import { tarOf } from "../../support/tar.ts";

setDefaultTimeout(60_000);
const disks = new PlainDisks();
beforeAll(() => buildApplier(NATIVE));
afterAll(() => disks[Symbol.dispose]());

const content = randomBytes(700_000).toString("hex");
const tar = tarOf([{ path: "file", content }]);
const halves = [tar.subarray(0, 500_000), tar.subarray(500_000)];
const skippableFrame = Buffer.from("502a4d1803000000616263", "hex");
const ENCODINGS = {
  plain: tar,
  gzip: Bun.gzipSync(tar),
  zstd: Bun.zstdCompressSync(tar),
  "gzip in several members": Buffer.concat(halves.map((half) => Bun.gzipSync(half))),
  "gzip with padding": Buffer.concat([Bun.gzipSync(tar), Buffer.alloc(200_000)]),
  "zstd in several frames": Buffer.concat(halves.flatMap((half) => [Bun.zstdCompressSync(half), skippableFrame])),
};

test.each(Object.keys(ENCODINGS))("reads %s, and checks its digest", async (encoding) => {
  const blob = ENCODINGS[encoding];
  expect(debugfs(await disks.convert(imageOf(blob)), "cat file") === content).toBe(true);

  const renamed = imageOf(blob);
  renamed.layers[0].digest = digestOf("something else");
  await expect(disks.convert(renamed)).rejects.toThrow(/layer 1\/1 of test: digest mismatch/);
});

test("says what is wrong with a layer that matches its digest", async () => {
  await expect(disks.convert(imageOf(ENCODINGS.gzip.subarray(0, 99_999)))).rejects.toThrow("does not decompress");
  await expect(disks.convert(imageOf(ENCODINGS.zstd.subarray(0, 299_999)))).rejects.toThrow(/decompress|ends in/);
  await expect(disks.convert(imageOf(halves[0]))).rejects.toThrow("ends in the middle of a file");
  await expect(disks.convert(imageOf(Buffer.from(content)))).rejects.toThrow("not a valid tar archive");
});

test("images share a common base, which is not read again", async () => {
  const [base, one, two] = ["base", "one", "two"].map((path) => tarOf([{ path }]));
  const lines = [];
  await disks.convert(imageOf(base, one));
  const image = imageOf(base, two);
  image.layers[0].open = () => expect.unreachable();
  await disks.convert(image, { onProgress: (line) => lines.push(line) });
  expect(lines).toEqual(["layer 2/2: 0.0 of 0.0 MiB"]);
});

test("the same layer on another parent, or another size of disk, is converted anew", async () => {
  const [a, b, top] = ["a", "b", "top"].map((path) => tarOf([{ path }]));
  const first = await disks.convert(imageOf(a, top));
  expect(await disks.convert(imageOf(b, top))).not.toBe(first);
  expect(await disks.convert(imageOf(a, top), { sizeBytes: 2 ** 27 })).not.toBe(first);
});

test("an abort ends the conversion with its reason", async () => {
  const controller = new AbortController();
  const onProgress = () => controller.abort(new Error("enough"));
  const image = imageOf(tarOf([{ path: "aborted", content }]));
  await expect(disks.convert(image, { signal: controller.signal, onProgress })).rejects.toThrow("enough");
});

test("an empty disk of 64 GiB takes under 512 KiB", async () => {
  expect(statSync(await disks.convert(imageOf(), { sizeBytes: 2 ** 36 })).blocks * 512).toBeLessThan(2 ** 19);
});

test("the built-in image has a shell and a user, and always converts to the same bytes", async () => {
  await buildBaseImage(NATIVE);
  const image = await builtinImage();
  const disk = await disks.convert(image, { sizeBytes: 2 ** 24 });
  expect(image.config).toMatchObject({ user: "user", workdir: "/home/user" });
  expect(debugfs(disk, "stat /bin/bash")).toMatch(/regular +Mode: +0755/);
  expect(debugfs(disk, "stat /bin/sh")).toContain("busybox");
  expect(debugfs(disk, "stat /home/user")).toMatch(/User: +1000/);
  expect(debugfs(disk, "stat /tmp")).toContain("01777");

  await Bun.sleep(1000);
  using others = new PlainDisks();
  const again = await others.convert(image, { sizeBytes: 2 ** 24 });
  expect(digestOf(readFileSync(again))).toBe(digestOf(readFileSync(disk)));
});
