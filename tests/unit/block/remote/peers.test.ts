import { describe, expect, test } from "bun:test";
import { closeSync, openSync, rmSync, writeSync } from "node:fs";
import { Tracker, WAVE_MS } from "../../../../src/cluster/layers/tracker.ts";
import { CHUNK_BYTES, State } from "../../../../src/storage/block/remote/cache-file.ts";
import { decodeReply, encodeReply, parseQuery } from "../../../../src/storage/block/remote/peer-reply.ts";
import { PeerServer } from "../../../../src/storage/block/remote/peer-server.ts";
import { eventually } from "../../../support/test-server.ts";
import { Fleet, sealed } from "./fleet.ts";
import { content, MiB, read } from "./support.ts";

const LAYER = sealed(3 * MiB);
const SIZE = LAYER.length;
const ask = async (server, query) => decodeReply(query, await server.answer(query));
const never = () => new Promise(() => {});
const readsOf = (fleet, node) => fleet.calls.filter(({ to, call }) => to === node.id && call === "read");

async function expectLayer(node, id = "a") {
  expect((await node.read(id)).equals(LAYER)).toBe(true);
}

describe("a stored layer", () => {
  test("nodes that read it at one moment cost the store one copy", async () => {
    await using fleet = new Fleet(7);
    const blob = await fleet.store("a", LAYER);
    const [first, ...rest] = fleet.nodes;
    using _open = await first.rig.layers.open("a");
    await Promise.all([...rest, first].map((node) => expectLayer(node)));
    expect(fleet.storeBytes).toBeWithin(blob.length, blob.length * 1.3);
    expect(rest.map(({ rig }) => rig.lookups)).toEqual(rest.map(() => 0));
    expect(rest[0].rig.layers.fetchedBySource().peer / blob.length).toBeCloseTo(1, 1);
  });

  test("later, the store gives only the chunks that no node has", async () => {
    await using fleet = new Fleet(2);
    const [early, late] = fleet.nodes;
    for (const { rig } of fleet.nodes) rig.blobs.set("a", LAYER);
    await early.read("a", 2 * CHUNK_BYTES, CHUNK_BYTES);
    fleet.now += WAVE_MS;
    expect(await late.read("a", 0, 4 * CHUNK_BYTES)).toEqual(LAYER.subarray(0, 4 * CHUNK_BYTES));
    expect(late.rig.requests.filter(({ length }) => length >= CHUNK_BYTES)).toEqual([
      { id: "a", offset: 0, length: 2 * CHUNK_BYTES },
      { id: "a", offset: 3 * CHUNK_BYTES, length: CHUNK_BYTES },
    ]);
  });

  test("a registry's layer is shared too", async () => {
    await using fleet = new Fleet(2);
    const id = `oci:registry.test/some/image@sha256:${"0".repeat(64)}+1`;
    const blob = await fleet.store(id, LAYER);
    await Promise.all(fleet.nodes.map((node) => expectLayer(node, id)));
    const [first, second] = fleet.nodes.map(({ rig }) => rig.layers.fetchedBySource());
    expect([first.registry > 0, first.store, second.registry]).toEqual([true, 0, 0]);
    expect(second.peer / blob.length).toBeCloseTo(1, 1);
  });

  test("what a node fetches for others evicts nothing, counts as unread, and is fetched once", async () => {
    await using fleet = new Fleet(3, { cacheBytes: 2 * MiB });
    const [relay, asker, later] = fleet.nodes;
    await fleet.store("own", content(1.5 * MiB, 2));
    await fleet.store("a", LAYER);
    await relay.read("own");
    const before = [...relay.rig.layers.statesOf("own")];
    using _open = await relay.rig.layers.open("a");
    await expectLayer(asker);
    expect(asker.rig.lookups).toBe(0);
    expect([...relay.rig.layers.statesOf("own")]).toEqual(before);
    expect(new Set(relay.rig.layers.statesOf("a"))).toEqual(new Set([State.absent, State.unread]));
    expect(relay.rig.diskUse()).toBeLessThanOrEqual(2 * MiB);
    const fetched = fleet.storeBytes;
    for (const node of [later, relay]) await expectLayer(node);
    expect(fleet.storeBytes).toBe(fetched);
  });

  test("a node that waits for a slow store is waited for, and not taken for hung", async () => {
    await using fleet = new Fleet(2);
    const [relay, asker] = fleet.nodes;
    await fleet.store("a", LAYER);
    using _open = await relay.rig.layers.open("a");
    relay.rig.fault = (reply) => eventually(() => readsOf(fleet, relay).length >= 3).then(() => reply);
    expect(await asker.read("a", 0, 100)).toEqual(LAYER.subarray(0, 100));
    expect([asker.rig.lookups, asker.reader.failures]).toEqual([0, 0]);
  });

  test("a node that is not among those that share, as one of 0.1.0, is never asked", async () => {
    await using fleet = new Fleet(3);
    const [old, ...rest] = fleet.nodes;
    await fleet.store("a", LAYER);
    await expectLayer(old);
    fleet.tell({ members: rest });
    fleet.calls = [];
    for (const node of rest) await expectLayer(node);
    expect(fleet.calls.filter(({ to }) => to === old.id)).toEqual([]);
  });

  test("a chunk that a node's disk has damaged is not passed on, after a restart too", async () => {
    await using fleet = new Fleet(1);
    const [node] = fleet.nodes;
    await fleet.store("a", LAYER);
    await node.read("a");
    const fd = openSync(node.rig.layers.cached("a").path, "r+");
    writeSync(fd, "rot", CHUNK_BYTES + 5);
    closeSync(fd);
    await node.rig.layers.close();
    node.rig.start();
    const { chunks } = await ask(new PeerServer(node.folder, node.rig.layers), { layer: "a", first: 0, count: 3 });
    expect(chunks.map(Boolean)).toEqual([true, false, true]);
  });
});

describe("a node that fails", () => {
  const flip = (at) => (answer) => Buffer.from(answer.with(at, answer.at(at) ^ 1));

  test.each([
    ["hangs", never, /took longer/],
    ["damages a chunk", (answer) => (answer.length > 1000 ? flip(-100)(answer) : answer), /its chunk/],
    ["gives the wrong size", flip(1), /header fails its checksum/],
    ["cuts its answers short", (answer) => answer.subarray(0, 1000), /its chunk/],
  ])("one that %s changes no byte, and is left alone for longer each time", async (name, fault, complaint) => {
    await using fleet = new Fleet(2);
    const [bad, asker] = fleet.nodes;
    await fleet.store("a", sealed(MiB));
    await bad.read("a");
    if (name === "hangs") fleet.patience.answerMs = 50;
    fleet.fault = (answer, { to, call }) => (to === bad.id && call === "read" ? fault(answer) : answer);
    using layer = await asker.rig.layers.open("a");
    let chunk = 14;
    const isAskedAfter = async (ms) => {
      fleet.now += ms;
      fleet.calls = [];
      const at = chunk-- * CHUNK_BYTES;
      expect(await read(layer, at, CHUNK_BYTES)).toEqual(content(MiB).subarray(at, at + CHUNK_BYTES));
      return readsOf(fleet, bad).length > 0;
    };
    await isAskedAfter(0);
    expect(fleet.complaints).toEqual([expect.stringMatching(complaint)]);
    const asked = [];
    for (const ms of [0, 4000, 1000, 5000, 5000]) asked.push(await isAskedAfter(ms));
    expect(asked).toEqual([false, false, true, false, true]);
    fleet.fault = (answer) => answer;
    fleet.patience.answerMs = 60_000;
    expect([await isAskedAfter(20_000), await isAskedAfter(0)]).toEqual([true, true]);
  });

  test("a hung tracker holds up no read", async () => {
    await using fleet = new Fleet(2);
    fleet.patience.placeMs = 10;
    await fleet.store("a", LAYER);
    const release = Promise.withResolvers();
    fleet.fault = (answer) => release.promise.then(() => answer);
    await expectLayer(fleet.nodes[0]);
    release.resolve();
  });

  test("the answer to another question is refused, and so is a question that makes no sense", async () => {
    const query = { layer: "a", first: 1, count: 1 };
    const reply = await encodeReply(query, { size: SIZE, fetching: false, chunks: [LAYER.subarray(0, CHUNK_BYTES)] });
    expect(decodeReply(query, reply).size).toBe(SIZE);
    for (const other of [{ layer: "b" }, { first: 2 }, { count: 0 }])
      expect(() => decodeReply({ ...query, ...other }, reply)).toThrow("fails its checksum");
    expect(() => parseQuery(new URLSearchParams("layer=a&first=0&count=17"))).toThrow("count must be");
    expect(() => parseQuery(new URLSearchParams("layer=a&first=-1&count=1"))).toThrow("first must be");
  });
});

describe("a layer that is not stored", () => {
  function lent(count) {
    const fleet = new Fleet(count);
    fleet.nodes[0].make("a", LAYER);
    fleet.tell({ unstored: { a: fleet.nodes[0].id } });
    return fleet;
  }

  test("12 nodes read it, and its maker sends one copy", async () => {
    await using fleet = lent(13);
    const [maker, ...rest] = fleet.nodes;
    await Promise.all(rest.map((node) => expectLayer(node)));
    expect(maker.server.servedBytes / (await maker.rig.pack(LAYER)).length).toBeCloseTo(1, 1);
    expect(rest.map(({ rig }) => rig.lookups)).toEqual(rest.map(() => 0));
  });

  test("reads go on after its maker has uploaded it, and after that one has dropped it", async () => {
    await using fleet = lent(2);
    const [maker, reader] = fleet.nodes;
    using layer = await reader.rig.layers.open("a");
    const expectPart = async (at) => expect(await read(layer, at, 99)).toEqual(LAYER.subarray(at, at + 99));
    await expectPart(0);
    await fleet.store("a", LAYER);
    await maker.rig.layers.moveIn("a", maker.folder.path("a"), async () => {});
    await expectPart(MiB);
    expect(reader.rig.lookups).toBe(0);
    maker.rig.layers.drop("a");
    await expectPart(2 * MiB);
    expect(reader.rig.lookups).toBe(1);
  });

  test("a read waits while its maker is away, and fails if that one has lost it", async () => {
    await using fleet = lent(2);
    const [maker, reader] = fleet.nodes;
    using layer = await reader.rig.layers.open("a");
    fleet.fault = (answer, { to }) => (to === maker.id ? Promise.reject(new Error("it is away")) : answer);
    const waiting = read(layer, MiB, 99);
    // More often than a layer that is not found is looked for.
    await eventually(() => reader.rig.lookups > 3);
    await expect(reader.rig.layers.open("b")).rejects.toThrow("there is no b");
    fleet.fault = (answer) => answer;
    expect(await waiting).toEqual(LAYER.subarray(MiB, MiB + 99));
    rmSync(maker.folder.path("a"));
    await expect(read(layer, 2 * MiB, 99)).rejects.toThrow("there is no a");
  });

  test("a layer that a guest still writes, and a file outside the folder, are not served", async () => {
    await using fleet = new Fleet(1);
    const [node] = fleet.nodes;
    node.make("top", content(MiB));
    node.make("../outside", LAYER);
    for (const layer of ["top", "../outside"])
      expect((await ask(node.server, { layer, first: 0, count: 1 })).size).toBe(0);
  });

  test("once it is stored, a node that was told nothing still finds its maker", async () => {
    await using fleet = new Fleet(3);
    const [maker, reader] = fleet.nodes;
    await maker.rig.layers.moveIn("a", maker.rig.file(LAYER), async () => {});
    await eventually(() => fleet.calls.length > 0);
    await expectLayer(reader);
    expect(new Set(maker.rig.layers.statesOf("a"))).toEqual(new Set([State.unread]));
  });
});

test("of 200 nodes, one asks the maker first, at most four ask any other, and no chain is longer than four", () => {
  const tracker = new Tracker(() => ["cached"], Boolean);
  tracker.made("a", "maker");
  const places = Array.from({ length: 200 }, (_, index) => tracker.join("a", `${index}`));
  const asked = Map.groupBy(places, ({ sources }) => sources[0]);
  expect([asked.get("maker").length, Math.max(...asked.values().map(({ length }) => length))]).toEqual([1, 4]);
  expect(places[199].sources).toEqual(["49", "12", "2", "0", "maker", "cached"]);
  expect(tracker.join("a", "7").rank).toBe(7);
});
