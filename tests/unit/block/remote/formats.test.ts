import { expect, test } from "bun:test";
import { readFileSync, truncateSync } from "node:fs";
import { join } from "node:path";
import { Layer } from "../../../../src/block/layer.ts";
import { whenLoaded } from "../../../../src/block/miss.ts";
import { Stack } from "../../../../src/block/stack.ts";
import { debugfs } from "../../../support/disks.ts";
import { overlaybdSample } from "../../../support/overlaybd.ts";
import { content, MiB, Rig, read } from "./support.ts";

test("a packed layer is smaller, and reads back", async () => {
  await using rig = new Rig();
  const raw = content(3 * MiB + 4096);
  const blob = await rig.pack(raw);
  expect(blob.length).toBeLessThan(raw.length * 0.9);
  using data = await rig.open("a", blob);
  expect((await read(data, 0, data.size)).equals(raw)).toBe(true);
});

test.skipIf(!overlaybdSample)("a layer from overlaybd's own converter reads (needs AENV_TEST_OVERLAYBD)", async () => {
  const blob = ({ digest }) => readFileSync(join(overlaybdSample, "blobs", ...digest.split(":")));
  const index = await Bun.file(join(overlaybdSample, "index.json")).json();
  const [described] = JSON.parse(blob(index.manifests[0]).toString()).layers;
  await using rig = new Rig();
  const id = `oci:registry.test/hello@${described.digest}`;
  using layer = await Layer.open(id, () => rig.open(id, blob(described)));
  const stack = new Stack([layer], 2 ** 40);
  const path = rig.file(Buffer.alloc(0));
  await using disk = await (await import("node:fs/promises")).open(path, "r+");
  for (const [start, end] of stack.dataIn(0, stack.size)) {
    const part = Buffer.alloc(end - start);
    await whenLoaded(() => stack.read(part, start));
    await disk.write(part, 0, part.length, start);
  }
  truncateSync(path, 2 ** 38);
  expect(Bun.SHA256.hash(Buffer.from(debugfs(path, "cat /hello"), "latin1"), "hex")).toBe(
    "d3f7d10e296e5c626ea78539cb38cd8dffd043bea3627da35ce3b20c0ac68014",
  );
});
