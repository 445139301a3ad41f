/**
 * Who may write to a volume, on three nodes with a real etcd and store. The guests are stand-ins, which write nothing to
 * their disks, so a volume's state is told by its count of saves. service.ts follows real files.
 */
import { Database } from "bun:sqlite";
import { afterAll, afterEach, beforeAll, describe, expect, test } from "bun:test";
import { join } from "node:path";
import { Peers } from "../../src/cluster/peers.ts";
import { VolumeHomes } from "../../src/cluster/volumes.ts";
import { standInHost } from "../stand-in/host.ts";
import { noCluster, startCluster } from "../support/cluster.ts";
import { noEtcd, startEtcd } from "../support/etcd.ts";
import { allStored } from "../support/hosts.ts";
import { eventually } from "../support/test-server.ts";
import { infoOf, ownerOf, stored } from "./support.ts";

function query(node, sql, ...values) {
  using db = new Database(join(node.home, "aenv.db"), { readonly: true });
  return db.query(sql).values(...values);
}

test.skipIf(noEtcd)(`a sweep removes only the keys that nobody needs${noEtcd ? ` (${noEtcd})` : ""}`, async () => {
  await using server = await startEtcd();
  const etcd = server.client();
  const lease = await etcd.grant(600);
  await etcd.swap("nodes/sweeper", {}, [], lease);
  const homes = {
    idleOnLost: { node: "lost" },
    unstoredWriter: { node: "lost", writer: "unstored" },
    storedWriter: { node: "lost", writer: "stored" },
    movedWriter: { node: "lost", writer: "running" },
    written: { node: "living", writer: "running" },
    deletedWriter: { node: "living", writer: "deleted" },
  };
  for (const [id, home] of Object.entries(homes)) await etcd.swap(`volumes/${id}`, home, []);
  // Stand-ins for the rest of a node.
  const mirrorOf = (all) => ({ get: (id) => all[id], fetch: async (id) => all[id] && { value: all[id] } });
  const mirror = mirrorOf({ unstored: { node: "lost" }, stored: { node: "lost" }, running: { node: "living" } });
  const nodes = mirrorOf({ living: { createOptions: true } });
  const asked = [];
  await new VolumeHomes({
    self: "sweeper",
    etcd,
    membership: { nodes, canDeclareLosses: true, held: { key: "nodes/sweeper", lease } },
    owners: { mirror, isReleased: () => false },
    peers: { call: async (node, _, order) => asked.push([node, order]) },
    node: { mounts: { volumes: {} }, takeover: { stored: async (id) => id === "stored" } },
  }).sweep();
  const left = (await etcd.list("volumes/")).entries.map(({ key }) => key.split("/")[1]);
  expect(left).toEqual(["deletedWriter", "movedWriter", "storedWriter", "written"]);
  expect(asked).toEqual([["living", { id: "deletedWriter", onlyIfIdle: true }]]);
});

describe.skipIf(noCluster)(`volumes on three nodes${noCluster ? ` (${noCluster})` : ""}`, () => {
  let [world, nodes] = [];
  beforeAll(async () => {
    world = await startCluster([{}, {}, {}], {}, standInHost);
    nodes = world.nodes;
    // A node that restarts looks for the others in the store.
    await Promise.all(nodes.map(allStored));
  }, 600_000);
  afterEach(async () => {
    await nodes[0].deleteSandboxes();
    await world.formed();
  });
  afterAll(() => world[Symbol.asyncDispose](), 300_000);

  const keys = async (prefix) => (await world.etcd.client().list(prefix)).entries;
  const homeOf = async ({ volumeID }) => (await world.etcd.client().get(`volumes/${volumeID}`)).value;
  const modern = () => eventually(async () => (await keys("roles/homes/")).length === 3, "all nodes to know homes");

  async function make(node, name) {
    const { status, body } = await node.api("POST", "/volumes", { name });
    expect([status, body.message]).toEqual([201, undefined]);
    return body;
  }

  async function mount(via, ...volumes) {
    const volumeMounts = volumes.map(({ name, readOnly }) => ({ name, readOnly, path: `/mnt/${name}` }));
    const { status, body } = await via.api("POST", "/v2/sandboxes", { templateID: "base", timeout: 600, volumeMounts });
    expect([status, body.message]).toEqual([201, undefined]);
    return body.sandboxID;
  }

  /** As a placing node sends it, since the others need not be empty. */
  async function mountOn(node, ...volumes) {
    const { value: shared } = await world.etcd.client().get("cluster");
    const membership = { nodes: new Map([[node.id, node]]), departure: () => new AbortController().signal };
    const peers = new Peers(membership, shared);
    const api = async (method, path, fields) => {
      const request = new Request(node.url + path, { method, headers: { "x-api-key": node.apiKey } });
      const answer = await peers.forward(node.id, { request, body: Buffer.from(JSON.stringify(fields)) }, "here");
      return { status: answer.status, body: await answer.json() };
    };
    return mount({ api }, ...volumes);
  }

  /** Each mount's access, as the sandbox's node has it. */
  async function accessOf(id, via = nodes[0]) {
    const [[settings]] = query(await ownerOf(world, id, via), "SELECT settings FROM sandboxes WHERE id = ?", id);
    return JSON.parse(settings).volumeMounts.map(({ access }) => access);
  }

  /** The count of saves in what a guest mounted. */
  async function mountedRevision(id) {
    const [[run]] = query(await ownerOf(world, id), "SELECT run FROM sandboxes WHERE id = ?", id);
    return JSON.parse(run).drives[0].drive.volume.revision;
  }

  const revisionOn = async (node, volume) => mountedRevision(await mountOn(node, { ...volume, readOnly: true }));
  const pause = async (via, id) => expect((await via.api("POST", `/sandboxes/${id}/pause`)).status).toBe(204);
  const resume = async (via, id) =>
    expect((await via.api("POST", `/sandboxes/${id}/connect`, { timeout: 600 })).status).toBe(201);
  const kill = async (via, id) => expect((await via.api("DELETE", `/sandboxes/${id}`)).status).toBe(204);

  test("volumes have homes of their own, and each save is there for the next writer on any node", async () => {
    await modern();
    const volumes = await Promise.all(nodes.map((node, at) => make(node, `own${at}`)));
    expect((await Promise.all(volumes.map(homeOf))).map(({ node }) => node)).toEqual(nodes.map(({ id }) => id));
    for (const node of nodes) {
      expect((await node.api("GET", "/volumes")).body.map(({ name }) => name).sort()).toEqual(["own0", "own1", "own2"]);
      expect((await node.api("GET", `/volumes/${volumes[0].volumeID}`)).body.token).toBe(volumes[0].token);
      expect((await node.api("POST", "/volumes", { name: "OWN1" })).status).toBe(409);
    }
    for (let turn = 0; turn < 6; turn++) {
      const id = await mountOn(nodes[turn % 3], ...volumes);
      expect([await accessOf(id), await mountedRevision(id)]).toEqual([["write", "write", "write"], turn]);
      await kill(nodes[0], id);
    }
    for (const [at, { volumeID }] of volumes.entries()) {
      expect((await nodes[at].api("DELETE", `/volumes/${volumeID}`)).status).toBe(204);
      for (const node of nodes) expect((await node.api("GET", `/volumes/${volumeID}`)).status).toBe(404);
    }
  });

  test("of racing creates on all nodes, one makes a volume, and one sandbox writes to both that it mounts", async () => {
    const made = await Promise.all([...nodes, ...nodes].map((node) => node.api("POST", "/volumes", { name: "left" })));
    expect(made.map(({ status }) => status).sort()).toEqual([201, 409, 409, 409, 409, 409]);
    const pair = [made.find(({ status }) => status === 201).body, await make(nodes[1], "right")];
    const ids = await Promise.all(
      Array.from({ length: 9 }, (_, at) => mountOn(nodes[at % 3], ...(at % 2 ? pair : pair.toReversed()))),
    );
    const accesses = await Promise.all(ids.map(async (id) => (await accessOf(id)).join()));
    expect(accesses.toSorted()).toEqual([...Array(8).fill("read,read"), "write,write"]);

    const writer = ids[accesses.indexOf("write,write")];
    await pause(nodes[0], writer);
    for (const node of nodes) {
      expect(await revisionOn(node, pair[0])).toBe(1);
      const { status, body } = await node.api("DELETE", `/volumes/${pair[0].volumeID}`);
      expect([status, body.message]).toEqual([409, expect.stringContaining(writer)]);
    }
  });

  test("a writer takes its volume along when its node is drained, and its forks spread with copies", async () => {
    const [first, second, third] = nodes;
    const volume = await make(first, "moving");
    const writer = await mountOn(first, volume);
    for (const node of [third, first]) await node.api("POST", "/drain", {});
    for (const node of [third, first]) await node.api("POST", "/drain", { cancel: true });
    await world.formed();
    expect(await homeOf(volume)).toMatchObject({ node: second.id, writer });
    expect([await accessOf(writer), await accessOf(await mountOn(first, volume))]).toEqual([["write"], ["read"]]);

    const { body: forks } = await third.api("POST", `/sandboxes/${writer}/fork`, { count: 24 });
    const children = forks.map(({ sandbox }) => sandbox.sandboxID);
    expect(new Set(await Promise.all(children.map((id) => ownerOf(world, id)))).size).toBeGreaterThan(1);
    for (const id of children) expect(await accessOf(id)).toEqual(["copy"]);
    for (const id of [writer, ...children]) await kill(third, id);
    expect(await revisionOn(third, volume)).toBe(2);
  });

  test("a call that is refused gives a volume no home, and the store alone keeps a writer that etcd lacks", async () => {
    const [first, second] = nodes;
    const absent = { volumeID: "a".repeat(20) };
    expect((await first.api("DELETE", `/volumes/${absent.volumeID}`)).status).toBe(404);
    expect((await first.api("POST", `/volumecontent/${absent.volumeID}/dir?path=/a`)).status).toBe(404);
    expect(await homeOf(absent)).toBeUndefined();

    const volume = await make(first, "forgotten");
    const writer = await mountOn(first, volume);
    // As after a restore that no node has noticed yet.
    await world.etcd.client().swap(`volumes/${volume.volumeID}`, undefined, []);
    expect((await second.api("POST", `/volumecontent/${volume.volumeID}/dir?path=/a`)).status).toBe(401);
    expect(await accessOf(await mountOn(second, volume))).toEqual(["read"]);
    expect((await second.api("DELETE", `/volumes/${volume.volumeID}`)).body.message).toContain(writer);
    await kill(first, writer);
    expect(await mountedRevision(await mountOn(second, volume))).toBe(1);
  });

  test("after a restore of etcd and a restart, the later writer is the only one", async () => {
    const [first, second, third] = nodes;
    const volume = await make(first, "restored");
    const earlier = await mountOn(first, volume);
    const restore = await world.etcd.snapshot();
    await kill(first, earlier);
    const later = await mountOn(second, volume);
    await restore();
    await second.restart("SIGKILL");
    await eventually(async () => (await homeOf(volume))?.writer === later, "etcd to know the writer");
    await world.formed();
    await modern();
    for (const node of [first, third]) expect(await accessOf(await mountOn(node, volume))).toEqual(["read"]);
    await kill(third, later);
    expect(await revisionOn(first, volume)).toBe(2);
  });

  test("a writer that etcd names from before a restore does not displace the one that the store bears out", async () => {
    const [first, second, third] = nodes;
    const volume = await make(second, "contested");
    const [writer, bystander] = [await mountOn(second, volume), await mountOn(third, volume)];
    await second.stop("SIGKILL");
    const earlier = { node: first.id, writer: bystander, term: "earlier" };
    await world.etcd.client().swap(`volumes/${volume.volumeID}`, earlier, []);
    await second.start();
    await world.formed();
    await kill(first, writer);
    expect(await revisionOn(third, volume)).toBe(1);
    await modern();
  });

  test("a lost node strands no volume, and undoes no later save when it returns", async () => {
    const [survivor, other, cut] = nodes;
    const names = ["stored", "freed", "untouched", "unstored", "unwritten"];
    const volumes = await Promise.all(names.map((name) => make(cut, name)));
    const [kept, freed, untouched, unstored, unwritten] = volumes;
    const [paused, displaced, returning, late] = await Promise.all(
      volumes.slice(0, 4).map((volume) => mountOn(cut, volume)),
    );
    await pause(cut, paused);
    await stored(cut, paused);
    await allStored(cut);
    await cut.cutOff();
    try {
      // This save cannot reach the store.
      const pausing = ["curl", "-fsX", "POST", "-H", `x-api-key: ${cut.apiKey}`, `${cut.url}/sandboxes/${late}/pause`];
      await cut.inside(...pausing);
      await eventually(async () => (await keys("nodes/")).length === 2, "the lease to end");
      await eventually(async () => (await infoOf(other, paused)).state === "paused", "the rescue");
      await eventually(async () => (await infoOf(survivor, late)).code === 404, "the loss to be declared");
      expect(await accessOf(await mountOn(survivor, kept))).toEqual(["read"]);
      await resume(other, paused);
      expect(await accessOf(paused)).toEqual(["write"]);
      expect(await revisionOn(survivor, untouched)).toBe(0);
      expect((await survivor.api("DELETE", `/volumes/${unwritten.volumeID}`)).status).toBe(204);
      for (const saves of [0, 1]) {
        const id = await mountOn(survivor, unstored, freed);
        expect([await accessOf(id), await mountedRevision(id)]).toEqual([["write", "write"], saves]);
        await kill(survivor, id);
      }
      await allStored(survivor);
    } finally {
      await cut.reconnect();
    }
    await world.formed();
    const back = [displaced, returning, late];
    expect(await Promise.all(back.map((id) => accessOf(id)))).toEqual([["copy"], ["write"], ["copy"]]);
    for (const id of [...back, paused]) await kill(cut, id);
    await allStored(cut);
    for (const node of nodes) {
      const revisions = await Promise.all([kept, freed, untouched, unstored].map((each) => revisionOn(node, each)));
      expect(revisions).toEqual([2, 2, 1, 2]);
    }
  });

  test("while a member knows no homes, new sandboxes with volumes go to the node that has the role", async () => {
    const client = world.etcd.client();
    const holder = (await client.get("roles/volumes")).value.node;
    // What a node of 0.1.0 writes of itself. It is no candidate for anything while it starts.
    const { variants: _, createOptions: __, ...old } = (await client.get(`nodes/${holder}`)).value;
    await client.swap("nodes/old", { ...old, url: "http://127.0.0.1:9", status: "starting" }, []);
    try {
      for (const node of nodes)
        await eventually(async () => (await node.api("GET", "/nodes")).headers.get("x-aenv-unreached") === "old");
      for (const [at, node] of nodes.entries()) {
        const volume = await make(node, `gathered${at}`);
        expect((await homeOf(volume)).node).toBe(holder);
        expect((await ownerOf(world, await mount(node, volume))).id).toBe(holder);
      }
      await client.swap("roles/volumes", { node: "old" }, []);
      const volumeMounts = [{ name: "restored", path: "/data" }];
      const refused = async () =>
        (await nodes[0].api("POST", "/v2/sandboxes", { templateID: "base", volumeMounts })).body;
      await eventually(async () => /node old/.test((await refused()).message), "the role to be followed");
    } finally {
      await client.swap("nodes/old", undefined, []);
    }
  });

  test("a volume that nobody uses has no key in etcd", async () => {
    await eventually(async () => (await keys("volumes/")).length === 0, "every home to be given up");
    for (const node of nodes) expect(query(node, "SELECT key FROM mirrored WHERE key LIKE 'homes/%'")).toEqual([]);
    expect((await nodes[1].api("GET", "/volumes")).body.map(({ name }) => name)).toContain("moving");
  });
});
