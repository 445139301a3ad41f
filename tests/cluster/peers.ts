/** Nodes read layers from each other. */
import { expect, test } from "bun:test";
import { readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { Sandbox } from "e2b";
import { PeerReader } from "../../src/cluster/layers/reader.ts";
import { allStored, manifestOf, startHost } from "../support/hosts.ts";
import { createHere, trafficOf, viewOf } from "../support/links.ts";
import { mark, markOf } from "../support/marks.ts";
import { fork } from "../support/sandbox.ts";
import { Rig, read } from "../unit/block/remote/support.ts";

/** A host outside the cluster stores a snapshot. Returns what it then fetches to start that with an empty cache. */
async function storeSnapshot(s3, name) {
  await using host = await startHost(s3.env);
  const { sandboxId } = await Sandbox.create(host.sdk);
  await mark(host, sandboxId, name);
  await host.api("POST", `/sandboxes/${sandboxId}/snapshots`, { name });
  await host.deleteSandboxes();
  await allStored(host);
  await host.stop();
  rmSync(join(host.home, "cache"), { recursive: true });
  await host.start();
  await markOf(host, (await Sandbox.create(name, host.sdk)).sandboxId);
  return (await trafficOf(host)).store;
}

export function peerTests(world) {
  test("three nodes that start one snapshot cost the store little more than one, and unstored layers can be read", async () => {
    const { nodes } = world;
    const alone = await storeSnapshot(world.s3, "common");
    const total = async (name) => (await Promise.all(nodes.map(trafficOf))).reduce((sum, each) => sum + each[name], 0);
    const before = await total("store");
    const ids = await Promise.all(nodes.map((node) => createHere(world, node, "common")));
    expect(await Promise.all(ids.map((id, at) => markOf(nodes[at], id)))).toEqual(ids.map(() => "common"));
    expect((await total("store")) - before).toBeWithin(1, 1.3 * alone);
    expect(Math.min(await total("peer"), await total("served"))).toBeGreaterThan(alone / 2);

    // A fork that stays beside its parent is not uploaded.
    const maker = nodes[1];
    const [child] = await fork(await Sandbox.connect(ids[1], maker.sdk));
    const id = manifestOf(maker, child.sandboxId).memory.at(-1);
    const file = readFileSync(join(maker.home, "layers", id));
    const view = { ...(await viewOf(world)), unstored: { [id]: maker.id } };
    await using rig = new Rig();
    const reader = new PeerReader({ ...view, secret: "wrong" }, { onError: () => {} });
    rig.layers.peers = reader;
    await expect(reader.size(id, () => Promise.reject(new Error("not stored")))).rejects.toThrow("answered 401");
    reader.update(view);
    using layer = await rig.layers.open(id);
    expect((await read(layer, 0, layer.size)).equals(file)).toBe(true);
    await nodes[0].api("DELETE", "/templates/common");
  });
}
