/** Nothing that was acknowledged as stored is lost. The suite around these watches that no ID runs on two nodes. */
import { expect, test } from "bun:test";
import { Sandbox, Volume } from "e2b";
import { executingOn } from "../support/cluster.ts";
import { killEverything } from "../support/hosts.ts";
import { mark, markOf } from "../support/marks.ts";
import { run } from "../support/sandbox.ts";
import { eventually } from "../support/test-server.ts";
import { createOn, infoOf, onlyOn, ownerOf, readThrough, stored } from "./support.ts";

/** Three sandboxes on one node: paused and stored, as the writer of any `volume`; stored, and since resumed and changed; never stored. */
async function threeKinds(world, node, volume) {
  const create = (mounted) => Sandbox.create({ ...node.sdk, volumeMounts: mounted && { "/data": mounted } });
  const sandboxes = await onlyOn(world, [node], () => Promise.all([volume, undefined, undefined].map(create)));
  const [paused, resumed, unstored] = sandboxes.map(({ sandboxId }) => sandboxId);
  if (volume) await run(sandboxes[0], "echo before >/data/log");
  for (const id of [paused, resumed]) {
    await mark(node, id, "stored");
    await Sandbox.pause(id, node.sdk);
  }
  for (const id of [paused, resumed]) await stored(node, id);
  for (const id of [resumed, unstored]) await mark(node, id, "unstored");
  await eventually(async () => (await node.api("GET", "/storage")).body.pendingUploads === 0);
  return { paused, resumed, unstored };
}

async function expectRescued(via, lost, { paused, resumed, unstored }) {
  // Nobody asks for them, and they come back.
  const listed = async () =>
    (await via.api("GET", "/v2/sandboxes")).body.map(({ sandboxID, state }) => `${sandboxID} ${state}`).sort();
  await eventually(async () => !(await via.api("GET", "/nodes")).headers.has("x-aenv-unreached"), "the lease to end");
  await eventually(
    async () => Bun.deepEquals(await listed(), [`${paused} paused`, `${resumed} running`].sort()),
    "the rescue",
  );
  expect((await infoOf(via, resumed)).recovered).toMatchObject({ fromNode: lost.id });
  expect((await infoOf(via, paused)).recovered).toBeUndefined();
  expect([await markOf(via, paused), await markOf(via, resumed)]).toEqual(["stored", "stored"]);
  expect(await infoOf(via, unstored)).toMatchObject({
    code: 404,
    message: expect.stringContaining(`lost with its node ${lost.id}`),
  });
}

export function failureTests(world) {
  test("a restart of etcd, or of a node's server, stops no sandbox", async () => {
    const [entry, owner] = world.nodes;
    const [{ sandboxId }] = await createOn(world, owner, 1);
    const sandbox = await Sandbox.connect(sandboxId, entry.sdk);
    await world.etcd.kill();
    const [answer, refusal] = await Promise.all([
      run(sandbox, "echo still here"),
      entry.api("POST", "/v2/sandboxes", { templateID: "base" }),
    ]);
    await world.etcd.start();
    expect([answer, refusal.status, refusal.body.message]).toEqual([
      "still here",
      503,
      expect.stringContaining("etcd"),
    ]);

    await owner.restart("SIGKILL");
    await world.formed();
    expect(await run(sandbox, "echo and now")).toBe("and now");
    expect(await ownerOf(world, sandboxId)).toBe(owner);
    await Sandbox.create(entry.sdk);
    await eventually(async () => (await world.etcd.client().list("sandboxes/")).entries.length === 2);
  });

  test("nodes register their sandboxes with an etcd that has lost its data", async () => {
    const { sandboxId } = await Sandbox.create(world.nodes[0].sdk);
    await mark(world.nodes[0], sandboxId, "kept");
    await world.etcd.kill();
    world.etcd.wipe();
    await world.etcd.start();
    const count = async (prefix) => (await world.etcd.client().list(prefix)).entries.length;
    await eventually(async () => (await count("nodes/")) === 3 && (await count("sandboxes/")) === 1);
    await world.formed();
    for (const node of world.nodes) expect(await markOf(node, sandboxId)).toBe("kept");
  });

  test("a restore of etcd loses no sandbox that was made or moved since, and revives none that was deleted", async () => {
    const [entry, first, second] = world.nodes;
    const [moved, deleted] = (await createOn(world, first, 2)).map(({ sandboxId }) => sandboxId);
    const restore = await world.etcd.snapshot();
    await onlyOn(world, [first, second], () =>
      first.api("POST", "/drain", {}).then(() => first.api("POST", "/drain", { cancel: true })),
    );
    await Sandbox.kill(deleted, entry.sdk);
    const made = await Promise.all([1, 2, 3, 4].map(() => Sandbox.create(entry.sdk)));
    const kept = [moved, ...made.map(({ sandboxId }) => sandboxId)];
    const wanted = {};
    for (const id of kept) wanted[id] = await mark(first, id, id).then(async () => (await ownerOf(world, id)).id);

    await first.stop("SIGKILL");
    await restore();
    await first.start();
    const owners = async () =>
      (await world.etcd.client().list("sandboxes/")).entries.map(({ key, value }) => [key.split("/")[1], value.node]);
    await eventually(async () => Bun.deepEquals(Object.fromEntries(await owners()), wanted), "etcd to know the owners");
    await second.restart("SIGKILL");
    await world.formed();
    for (const id of kept) expect(await markOf(first, id)).toBe(id);
    expect(world.nodes.flatMap(executingOn).sort()).toEqual(kept.sort());
  });

  test("a drain under load moves every sandbox, under its ID, and no command fails", async () => {
    const [entry, drained] = world.nodes;
    const [paused, ...busy] = (await createOn(world, drained, 4)).map(({ sandboxId }) => sandboxId);
    await mark(entry, paused, "paused");
    await Sandbox.pause(paused, entry.sdk);
    let working = true;
    const work = async (id, index) => {
      const sandbox = await Sandbox.connect(id, world.nodes[index].sdk);
      let count = 0;
      for (; working || count < 3; count++) await run(sandbox, "echo >>/dev/shm/count; echo >>count");
      return { counted: await run(sandbox, "cat /dev/shm/count count | wc -l"), expected: `${2 * count}` };
    };
    const workers = Promise.all(busy.map(work));
    const creates = (async () => {
      for (let made = 0; working && made < 4; made++) await Sandbox.create(drained.sdk);
    })();
    const { code, stderr } = await entry.cli(["drain", "--node", drained.id]);
    working = false;
    await creates;
    for (const { counted, expected } of await workers) expect(counted).toBe(expected);

    expect([code, stderr, await drained.vmmPids()]).toEqual([0, "", []]);
    const { body: listed } = await entry.api("GET", "/v2/sandboxes");
    expect(listed.filter(({ nodeID }) => nodeID === drained.id)).toEqual([]);
    expect(listed.filter(({ state }) => state === "paused").map(({ sandboxID }) => sandboxID)).toEqual([paused]);
    expect(await markOf(drained, paused)).toBe("paused");
  });

  test("with AENV_ON_STOP=pause, as in a pod, SIGTERM moves a node's sandboxes away, and the node leaves at once", async () => {
    const [entry, other, stopped] = world.nodes;
    const [{ sandboxId }] = await createOn(world, stopped, 1);
    await mark(entry, sandboxId, "moved");
    expect(await stopped.stop()).toBe(0);
    expect((await world.etcd.client().list("nodes/")).entries).toHaveLength(2);
    expect(await infoOf(other, sandboxId)).toMatchObject({ state: "running" });
    expect(await markOf(entry, sandboxId)).toBe("moved");
    await stopped.start();
  });

  test("after SIGKILL of a node and its VMMs, its sandboxes come back from the store, or are reported lost", async () => {
    const [survivor, doomed] = world.nodes;
    const volume = await Volume.create("rescued", doomed.sdk);
    const ids = await threeKinds(world, doomed, volume);
    await killEverything(doomed);
    await expectRescued(survivor, doomed, ids);
    await run(await Sandbox.connect(ids.paused, survivor.sdk), "echo after >>/data/log");
    await Sandbox.kill(ids.paused, survivor.sdk);
    expect(await readThrough(survivor, volume, "/log")).toBe("before\nafter\n");
    expect(await Sandbox.kill(ids.unstored, survivor.sdk)).toBe(true);

    await doomed.start();
    await world.formed();
    expect((await doomed.api("GET", "/v2/sandboxes")).body.map(({ nodeID }) => nodeID)).not.toContain(doomed.id);
    expect(await markOf(doomed, ids.resumed)).toBe("stored");
    expect(doomed.log).toMatch(
      new RegExp(`${ids.unstored}.*was deleted on another node|was deleted on another node.*${ids.unstored}`),
    );
  });

  test("a node that is cut off freezes its guests; once back, it drops what was taken over and thaws the rest", async () => {
    const [survivor, , cut] = world.nodes;
    const ids = await threeKinds(world, cut);
    await cut.cutOff();
    try {
      await eventually(() => executingOn(cut).length === 0, "the fence");
      // The paused sandbox's is warm.
      expect(await cut.vmmPids()).toHaveLength(3);
      expect(await cut.inside("curl", "-s", `${cut.url}/health`)).toContain("cut off from etcd");
      await expectRescued(survivor, cut, ids);
      await mark(survivor, ids.resumed, "elsewhere");
    } finally {
      await cut.reconnect();
    }
    await world.formed();
    expect([await markOf(cut, ids.resumed), await markOf(survivor, ids.unstored)]).toEqual(["elsewhere", "unstored"]);
    expect(await cut.vmmPids()).toHaveLength(1);
  });

  test("a checkpoint bounds the loss, and guests whose server alone has died are frozen in time", async () => {
    const [survivor, doomed] = world.nodes;
    doomed.env.AENV_CHECKPOINT_INTERVAL = "1";
    await doomed.restart();
    await world.formed();
    const [{ sandboxId }] = await createOn(world, doomed, 1);
    await mark(survivor, sandboxId, "checkpointed");
    const marked = Date.now();
    await eventually(
      async () => Date.parse((await infoOf(doomed, sandboxId)).checkpointAt) > marked,
      "a stored checkpoint",
    );
    await doomed.stop("SIGKILL");

    await eventually(async () => (await infoOf(survivor, sandboxId)).recovered, "the rescue");
    expect(await markOf(survivor, sandboxId)).toBe("checkpointed");
    expect([executingOn(doomed), (await doomed.vmmPids()).length]).toEqual([[], 1]);
    await doomed.start();
    await world.formed();
    expect(await doomed.vmmPids()).toEqual([]);
  });
}
