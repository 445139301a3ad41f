import { expect, test } from "bun:test";
import * as fc from "fast-check";
import { buildApplier } from "../../../install/build/ext4.ts";
import { NATIVE } from "../../../install/build/target.ts";
import { debugfs, imageOf, list, PlainDisks } from "../../support/disks.ts";
import { type TarMember, tarOf } from "../../support/tar.ts";

const paths = fc.array(fc.constantFrom("a", "b", "c"), { minLength: 1, maxLength: 3 }).map((names) => names.join("/"));
const changes = fc.record({
  kind: fc.constantFrom("file", "file", "folder", "link", "whiteout", "opaque"),
  path: paths,
  pick: fc.nat(9000),
});

/** The model applies all of a layer's removals first, as the specification defines them. The applier cannot. */
function applyToModel(tree: Map<string, { content?: string; mode: number }>, layer): TarMember[] {
  const removeUnder = (prefix) => {
    for (const path of [...tree.keys()]) if (path.startsWith(prefix)) tree.delete(path);
  };
  const parentOf = (path) => path.slice(0, path.lastIndexOf("/") + 1);
  for (const { kind, path } of layer) {
    if (kind === "opaque") removeUnder(parentOf(path));
    if (kind === "whiteout" && tree.delete(path)) removeUnder(`${path}/`);
  }
  return layer.map(({ kind, path, pick }): TarMember => {
    if (kind === "opaque") return { path: `${parentOf(path)}.wh..wh..opq` };
    if (kind === "whiteout") return { path: `${parentOf(path)}.wh.${path.at(-1)}` };
    for (let end = 1; end < path.length; end += 2) {
      if (!tree.has(path.slice(0, end)) || tree.get(path.slice(0, end)).content)
        tree.set(path.slice(0, end), { mode: 0o755 });
    }
    if (kind === "folder") {
      tree.set(path, { mode: 0o700 });
      return { path, type: "folder", mode: 0o700 };
    }
    const files = [...tree].filter(([, node]) => node.content);
    const [target, original] = (kind === "link" && files[pick % files.length]) || [];
    const node = original ?? { content: `${pick},`.repeat(1 + (pick % 2000)), mode: 0o644 };
    removeUnder(`${path}/`);
    tree.set(path, node);
    return original ? { path, type: "link", target } : { path, content: node.content };
  });
}

function walk(disk, folder = "") {
  return list(disk, `/${folder}`).flatMap(({ name, inode, mode }) => {
    const entry = { path: folder + name, mode: mode & 0o7777, identity: inode };
    if (mode & 0o040000) return [entry, ...walk(disk, `${entry.path}/`)];
    return [{ ...entry, content: debugfs(disk, `cat <${inode}>`) }];
  });
}

/** Sorted, with each entry's identity turned into the first path that shares it. */
function comparable(entries) {
  entries.sort((a, b) => (a.path < b.path ? -1 : 1));
  return entries.map((entry) => ({ ...entry, identity: entries.find((e) => e.identity === entry.identity).path }));
}

test("layers give the tree that a simple model gives, on a clean filesystem", async () => {
  await buildApplier(NATIVE);
  using disks = new PlainDisks();
  const images = fc.array(fc.array(changes, { minLength: 3, maxLength: 12 }), { minLength: 2, maxLength: 3 });
  const agrees = async (layers) => {
    const tree = new Map();
    const blobs = layers.map((layer) => tarOf(applyToModel(tree, layer)));
    const disk = await disks.convert(imageOf(...blobs), { sizeBytes: 2 ** 23 });
    const expected = [...tree].map(([path, node]) => ({ path, ...node, identity: node }));
    expect(comparable(walk(disk))).toEqual(comparable(expected));
  };
  await fc.assert(fc.asyncProperty(images, agrees), { seed: 1, numRuns: 40 });
}, 120_000);
