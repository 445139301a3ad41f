import { afterAll, beforeAll, expect, setDefaultTimeout, test } from "bun:test";
import { randomBytes } from "node:crypto";
import { mkdirSync, readFileSync, symlinkSync, truncateSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { buildApplier } from "../../../install/build/ext4.ts";
import { NATIVE } from "../../../install/build/target.ts";
import { need, run } from "../../../install/build/tools.ts";
import { debugfs, imageOf, list, PlainDisks } from "../../support/disks.ts";
import { type TarMember, tarOf } from "../../support/tar.ts";

setDefaultTimeout(60_000);
const disks = new PlainDisks();
beforeAll(() => buildApplier(NATIVE));
afterAll(() => disks[Symbol.dispose]());

const apply = (...layers: TarMember[][]) => disks.convert(imageOf(...layers.map(tarOf)));
const names = (disk, folder) => list(disk, folder).map(({ name }) => name);
const SMALL = { sizeBytes: 2 ** 24 };

function xattr(disk, path, name) {
  const file = join(disks.folder, "xattr");
  debugfs(disk, `ea_get -f ${file} ${path} ${name}`);
  return readFileSync(file);
}

test("keeps owners, modes, times, devices and xattrs", async () => {
  const capability = Buffer.from("0100000202000a00ff8000000000000000000000", "hex");
  const large = randomBytes(2000);
  const disk = await apply([
    { path: "./", type: "folder", mode: 0o750, mtime: 1234 },
    {
      path: "ping",
      content: "x",
      mode: 0o6755,
      uid: 100_000,
      gid: 2_000_000_000,
      mtime: 4_294_967_297.5,
      xattrs: { "security.capability": capability, "user.large": large, "com.apple.quarantine": "x" },
    },
    { path: "null", type: "char", device: [1, 3] },
    { path: "nvme", type: "block", device: [259, 70_000] },
    { path: "pipe", type: "fifo" },
    { path: "caf\xe9", content: "latin1" },
  ]);
  expect(debugfs(disk, "stat /")).toMatch(/Mode: +0750.*mtime: 0x000004d2/s);
  expect(debugfs(disk, "stat ping")).toMatch(
    /Mode: +06755.*User: 100000 +Group: 2000000000.*mtime: 0x00000001:77359401/s,
  );
  expect(xattr(disk, "ping", "security.capability")).toEqual(capability);
  expect(xattr(disk, "ping", "user.large")).toEqual(large);
  expect(debugfs(disk, "ea_list ping")).not.toContain("apple");
  expect(debugfs(disk, "stat null")).toMatch(/character special.*number: 01:03/s);
  expect(debugfs(disk, "stat nvme")).toMatch(/block special.*number: 259:70000/s);
  expect(debugfs(disk, "stat pipe")).toContain("FIFO");
  expect(names(disk, "/")).toContain("caf\xe9");
});

test("a folder listed again takes the new attributes and keeps its contents", async () => {
  const disk = await apply(
    [{ path: "d", type: "folder", xattrs: { "user.old": "x", "user.block": "x".repeat(500) } }, { path: "d/kept" }],
    [{ path: "d", type: "folder", mode: 0o700, xattrs: { "user.new": "y" } }],
  );
  expect(debugfs(disk, "ea_list d").match(/user\.\w+/g)).toEqual(["user.new"]);
  expect(debugfs(disk, "stat d")).toContain("0700");
  expect(names(disk, "d")).toEqual(["kept"]);
});

test("symlinks in a path, and `..`, stay inside the image", async () => {
  const far = `/${"long/".repeat(30)}way`;
  const disk = await apply(
    [
      { path: "usr/bin/old" },
      { path: "bin", type: "symlink", target: "usr/bin" },
      { path: "up", type: "symlink", target: "../../.." },
    ],
    [
      { path: "bin/new", content: "new" },
      { path: "bin/.wh.old" },
      { path: "up/one" },
      { path: "../../two" },
      { path: "far", type: "symlink", target: far },
      { path: "far/three", type: "link", target: "../bin/new" },
      { path: "usr/.wh.." },
      { path: "usr/.wh..." },
    ],
  );
  expect(names(disk, "usr/bin")).toEqual(["new"]);
  expect(names(disk, "/")).toEqual(["bin", "far", "long", "one", "two", "up", "usr"]);
  expect(debugfs(disk, `cat ${far}/three`)).toBe("new");
});

test("whiteouts under a folder that became a symlink leave the symlink's target alone", async () => {
  const disk = await apply(
    [{ path: "lib/x" }, { path: "usr/lib/x" }],
    [{ path: "lib", type: "symlink", target: "usr/lib" }, { path: "lib/.wh.x" }],
  );
  expect(names(disk, "usr/lib")).toEqual(["x"]);
});

test.each<[string, TarMember[]]>([
  ["loop of symlinks", [{ path: "a", type: "symlink", target: "a" }, { path: "a/b" }]],
  ["not in the image", [{ path: "a", type: "link", target: "/etc/passwd" }]],
  ["which is a folder", [{ path: "d/x" }, { path: "a", type: "link", target: "d" }]],
  ["root must be a folder", [{ path: "..", content: "x" }]],
  ["longer than 255", [{ path: "n".repeat(256) }]],
  ["Linux does not allow", [{ path: "n/".repeat(3000) }]],
  ["4 KiB", [{ path: "a", xattrs: { "user.a": "x".repeat(3000), "user.b": "x".repeat(3000) } }]],
])("refuses a layer: %s", async (why, members) => {
  await expect(apply(members)).rejects.toMatchObject({ kind: "invalid", message: expect.stringContaining(why) });
});

test.each(["gnu", "pax"])("reads what GNU tar writes in the %s format", async (format) => {
  const source = join(disks.folder, format);
  const long = `${"n".repeat(200)}\xff`;
  mkdirSync(source);
  writeFileSync(Buffer.from(`${source}/${long}`, "latin1"), "content");
  symlinkSync(Buffer.from(long, "latin1"), join(source, "link"));
  const tar = run(["tar", "-C", source, `--format=${format}`, "--owner=:3000000", "--mtime=@-5", "-c", "."]);
  const disk = await disks.convert(imageOf(tar));
  const [, file] = list(disk, "/");
  expect(file.name).toBe(long);
  expect(debugfs(disk, "cat link")).toBe(long);
  expect(debugfs(disk, `stat <${file.inode}>`)).toMatch(/User: 3000000.*mtime: 0xfffffffb:00000000/s);
});

test("refuses sparse members by name", async () => {
  writeFileSync(join(disks.folder, "holes"), "");
  truncateSync(join(disks.folder, "holes"), 2 ** 20);
  const tar = run(["tar", "-C", disks.folder, "--format=pax", "--sparse", "-c", "holes"]);
  await expect(disks.convert(imageOf(tar))).rejects.toThrow('"holes" is stored as a sparse file');
});

test("a huge folder gets a two-level index, and can be changed and removed", async () => {
  const name = (number) => `big/${`${number}`.padStart(90, "x")}`;
  const layers = [
    Array.from({ length: 25_000 }, (_, number) => ({ path: name(number) })),
    [{ path: name(7).replace("/", "/.wh.") }, { path: "big/added" }],
    [{ path: ".wh.big" }],
  ].map(tarOf);
  const convert = (count) => disks.convert(imageOf(...layers.slice(0, count)), { sizeBytes: 2 ** 30 });
  const disk = await convert(2);
  expect(debugfs(disk, "htree big")).toContain("Indirect levels: 1");
  const found = new Set(names(disk, "big"));
  expect([found.size, found.has("added"), found.has(name(7).slice(4))]).toEqual([25_000, true, false]);
  expect(names(await convert(3), "/")).toEqual([]);
});

test("a file skips small gaps to stay in one extent, and fills them when nothing else is left", async () => {
  const files = Array.from({ length: 800 }, (_, number) => ({ path: `f${number}`, content: "x".repeat(8192) }));
  const gaps = files.filter((_, number) => number % 2).map(({ path }) => ({ path: `.wh.${path}` }));
  const extents = async (size) => {
    const content = randomBytes(size);
    const disk = await disks.convert(imageOf(...[files, gaps, [{ path: "big", content }]].map(tarOf)), SMALL);
    expect(debugfs(disk, "cat big") === content.toString("latin1")).toBe(true);
    return debugfs(disk, "extents big").trim().split("\n").length - 1;
  };
  expect(await extents(5_000_001)).toBe(1);
  expect(await extents(12_700_000)).toBeGreaterThan(341);
});

test("a full disk is reported with the way out", async () => {
  const tooBig = [{ path: "big", content: Buffer.alloc(2 ** 25) }];
  const tooMany = Array.from({ length: 2000 }, (_, number) => ({ path: `f${number}` }));
  for (const members of [tooBig, tooMany]) {
    await expect(disks.convert(imageOf(tarOf(members)), SMALL)).rejects.toThrow(/disk is full.*--disk-size-mb/);
  }
});

test("a converted disk can grow", async () => {
  const disk = await disks.convert(imageOf(tarOf([{ path: "grows", content: "yes" }])));
  truncateSync(disk, 2 ** 34);
  run([need("resize2fs", "e2fsprogs"), disk]);
  run([need("e2fsck", "e2fsprogs"), "-fn", disk]);
  expect(debugfs(disk, "cat grows")).toBe("yes");
});
