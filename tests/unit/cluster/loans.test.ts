/** A real database and real layer files. The store, the uploads and the daemon are stand-ins. */
import { expect, test } from "bun:test";
import { existsSync, mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { Loans } from "../../../src/cluster/layers/loans.ts";
import { LayerFolder } from "../../../src/storage/block/layer-folder.ts";
import { Layers } from "../../../src/storage/catalog/layers.ts";
import { layerKey } from "../../../src/storage/store/store.ts";
import { awaitBorrowed } from "../../../src/storage/sync/unstored.ts";
import { shim } from "../../support/shim.ts";
import { scratchDatabase } from "../db/support.ts";

function nodeOf(self, stored = new Set()) {
  const scratch = scratchDatabase();
  const { db } = scratch;
  const folder = new LayerFolder(shim, join(scratch.folder, "layers"));
  mkdirSync(folder.path(""));
  const storeLayers = async (ids) => {
    if (node.storeIsDown) throw new Error("the store is down");
    for (const id of ids) stored.add(layerKey(id));
  };
  const node = {
    self,
    db,
    signal: new AbortController().signal,
    objects: { store: { stat: async (key) => stored.has(key) } },
    storeSync: { pusher: { storeLayers } },
    storeIsDown: false,
    daemonIsOld: false,
    tellDaemon: async () => !node.daemonIsOld,
    make: (id) => writeFileSync(folder.path(id), "layer"),
    has: (id) => existsSync(folder.path(id)),
    /** As a server does, which has only the database of the one before. */
    async start() {
      node.layers = new Layers(db, folder, { wasSent: () => false, release: async () => {} }, console);
      node.loans = new Loans(node);
      await node.layers.sweep(async () => new Set());
      return node;
    },
    [Symbol.asyncDispose]: () => node.layers.idle().then(scratch[Symbol.dispose]),
  };
  return node.start();
}

test("a maker keeps what it has lent until it is stored, although nothing of its own needs it, and across a restart", async () => {
  await using maker = await nodeOf("maker");
  for (const id of ["lent", "unused"]) maker.make(id);
  expect(await maker.loans.lend(["stored long ago", "lent"])).toEqual({ lent: "maker" });
  maker.storeIsDown = true;
  await expect(maker.loans.storeLent()).rejects.toThrow("the store is down");
  await maker.start();
  expect([maker.has("lent"), maker.has("unused")]).toEqual([true, false]);
  maker.storeIsDown = false;
  await maker.loans.storeLent();
  await maker.layers.idle();
  expect(maker.has("lent")).toBe(false);
  expect((await maker.start()).layers.isPinned("lent")).toBe(false);
});

test("a borrowed layer counts as stored only once the store has it, and is passed on as its maker's until then", async () => {
  const stored = new Set();
  await using maker = await nodeOf("maker", stored);
  await using borrower = await nodeOf("borrower", stored);
  maker.make("a");
  await borrower.loans.borrow(await maker.loans.lend(["a"]));
  await borrower.loans.checkBorrowed();
  await borrower.start();
  await awaitBorrowed(borrower, "never borrowed", 0);
  await expect(awaitBorrowed(borrower, "a", 0)).rejects.toThrow("on the node maker, which has not stored it yet");
  borrower.make("b");
  expect(await borrower.loans.lend(["a", "b"])).toEqual({ a: "maker", b: "borrower" });
  const waiting = awaitBorrowed(borrower, "a");
  await maker.loans.storeLent();
  await waiting;
  expect(await borrower.loans.lend(["a"])).toEqual({});
});

test("a layer that was waited for in vain holds up no later upload", async () => {
  await using node = await nodeOf("node");
  await node.loans.borrow({ late: "lost" });
  for (const patienceMs of [1, Number.POSITIVE_INFINITY])
    await expect(awaitBorrowed(node, "late", patienceMs)).rejects.toThrow("on the node lost");
});

test("a loan that nothing uses is forgotten, and a node with an old daemon takes none", async () => {
  await using node = await nodeOf("node");
  (await node.loans.borrow({ a: "maker" }))[Symbol.dispose]();
  await node.loans.checkBorrowed();
  expect(await node.loans.lend(["a"])).toEqual({});
  node.daemonIsOld = true;
  await expect(node.loans.borrow({ a: "maker" })).rejects.toThrow("storage daemon is too old");
  expect(node.layers.isPinned("a")).toBe(false);
});
