import { afterAll, beforeAll, expect, test } from "bun:test";
import { readdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import pino from "pino";
import { buildApplier } from "../../../install/build/ext4.ts";
import { NATIVE } from "../../../install/build/target.ts";
import { archivedImage } from "../../../src/storage/image/archive.ts";
import { Uploads } from "../../../src/template/uploads.ts";
import { debugfs, PlainDisks } from "../../support/disks.ts";
import { tarOf } from "../../support/tar.ts";
import { layoutMembers, savedMembers } from "./archives.ts";

const disks = new PlainDisks();
beforeAll(() => buildApplier(NATIVE), 120_000);
afterAll(() => disks[Symbol.dispose]());

const layerOf = (content) => tarOf([{ path: "file", content }]);

function read(members) {
  const path = join(disks.folder, crypto.randomUUID());
  writeFileSync(path, tarOf(members));
  return archivedImage(path);
}

test.each([
  ["docker save", savedMembers],
  ["docker save with compressed layers", (layers) => savedMembers(layers, { pack: Bun.gzipSync })],
  ["an OCI layout", layoutMembers],
])("converts %s", async (kind, membersOf) => {
  const repeated = layerOf(kind);
  const image = await read(membersOf([repeated, layerOf("between"), repeated]));
  expect(image).toMatchObject({ reference: "archive:app:1", config: { env: { FROM: "archive" } } });
  expect(debugfs(await disks.convert(image), "cat /file")).toBe(kind);
});

test.each([savedMembers, layoutMembers])("refuses a layer or a config that was changed (%#)", async (membersOf) => {
  for (const position of [0, 1]) {
    const members = membersOf([layerOf("unique to this test")]);
    const content = Buffer.from(members[position].content);
    content[position ? 2 : 5] ^= 1;
    if (membersOf === savedMembers && position === 0) content.set(layerOf("changed in this test"));
    members[position].content = content;
    await expect(read(members).then((image) => disks.convert(image))).rejects.toThrow("digest mismatch");
  }
});

test("takes a link for a name within the archive, never for a path on the host", async () => {
  const outside = join(disks.folder, "outside.tar");
  writeFileSync(outside, layerOf("x"));
  const [{ path }, ...rest] = savedMembers([layerOf("x")]);
  for (const target of [outside, "../outside.tar", "layer.tar"]) {
    await expect(read([{ path, type: "symlink", target }, ...rest])).rejects.toThrow('lacks the file "0/layer.tar"');
  }
});

test("names what is wrong with an archive of no image, or of several", async () => {
  await expect(read([{ path: "etc/passwd", content: "" }])).rejects.toThrow("`docker save`, not `export`");
  await expect(read(savedMembers([layerOf("x")], { copies: 2 }))).rejects.toThrow("holds 2 images (app:1, app:1)");
});

test("decompresses an upload only up to a limit", async () => {
  const [folder, hash] = [join(disks.folder, "uploads"), "0123456789"];
  const uploads = new Uploads(folder, pino({ enabled: false }), 10_000);
  await uploads.store(hash, uploads.permit(hash), [Bun.gzipSync(Buffer.alloc(2 ** 20))]);
  await expect(uploads.plain(hash)).rejects.toThrow("over 30000 bytes");
  expect(readdirSync(folder)).toEqual([hash]);
});
