/** The collector holds none of the templates, so it has only the store to go by. */
import { expect, test } from "bun:test";
import * as fc from "fast-check";
import { DAY_MS } from "../../../src/storage/sync/feed.ts";
import { Prefix, tagKey } from "../../../src/storage/sync/objects.ts";
import { openHosts } from "./hosts.ts";

const namesIn = (objects, prefix) => Array.fromAsync(objects.list(prefix), ({ name }) => name);

/** Bun's own never go back in time. */
function layerId(ageMs) {
  const hex = (Date.now() - ageMs).toString(16).padStart(12, "0");
  return `${hex.slice(0, 8)}-${hex.slice(8)}-7${crypto.randomUUID().slice(15)}`;
}

async function storeLayer({ objects }, ageMs = 0) {
  const id = layerId(ageMs);
  await objects.write(Prefix.layers + id, {});
  return id;
}

async function publish(host, name, layers) {
  host.templates.publish({ kind: "template", name, tags: ["default"], snapshotId: host.capture(layers) });
  await host.push();
  await host.push();
}

const mark = ({ objects }, ids) => Promise.all(ids.map((id) => objects.write(Prefix.doomed + id, {})));

test("whatever changes between its rounds, it frees every layer that nothing lists, and no other", async () => {
  const step = fc.record({
    action: fc.constantFrom("build", "build", "copy", "move", "delete", "collect", "collect"),
    name: fc.constantFrom("a", "b", "c", "d"),
    other: fc.constantFrom("a", "b", "c", "d"),
    ageMs: fc.constantFrom(0, DAY_MS, 30 * DAY_MS),
  });
  const property = fc.asyncProperty(fc.array(step, { maxLength: 20, size: "max" }), async (steps) => {
    await using cluster = await openHosts(2, { tagsPerRound: 1 });
    const [maker, { collector }] = cluster.hosts;
    const model = new Map();
    const remove = async (name) => {
      if (model.delete(name)) await maker.templates.delete(maker.templates.get(name));
      await maker.push();
      await maker.push();
    };
    const needed = () => [...new Set([...model.values()].flat())].sort();
    for (const { action, name, other, ageMs } of steps) {
      const below = model.get(other) ?? [];
      if (["build", "copy", "move"].includes(action)) {
        model.set(name, action === "build" ? [...below, await storeLayer(cluster, ageMs)] : below);
        await publish(maker, name, model.get(name));
        // Any host may mark any layer that it has stopped using.
        await mark(cluster, model.get(name));
      }
      if (action === "delete" || (action === "move" && other !== name)) await remove(other);
      if (action === "collect") await collector.collect();
      expect(await namesIn(cluster.objects, Prefix.layers)).toEqual(expect.arrayContaining(needed()));
    }
    for (let round = 0; round < 8; round++) await collector.collect();
    expect(await namesIn(cluster.objects, Prefix.layers)).toEqual(needed());
    expect(await namesIn(cluster.objects, Prefix.doomed)).toEqual([]);
  });
  await fc.assert(property, { seed: 1, numRuns: 40 });
}, 60_000);

test("a young layer goes without a listing of all tags, while an old one's search takes a few tags a round", async () => {
  await using cluster = await openHosts(1, { tagsPerRound: 64 });
  const [host] = cluster.hosts;
  const snapshot = { manifest: { disk: [], memory: [] } };
  for (let number = 0; number < 200; number++)
    await cluster.objects.write(tagKey(`t${number}`, "default"), { snapshot });
  const [young, old] = [await storeLayer(cluster), await storeLayer(cluster, 30 * DAY_MS)];
  await cluster.objects.write(`${Prefix.derivations}step`, { layers: [young] });
  await cluster.objects.write(`${Prefix.derived}${young}/step`, {});
  const round = async () => {
    const requests = await host.requestsOf(() => host.collector.collect());
    return [
      requests.filter((line) => line.startsWith("GET tags/")).length,
      await namesIn(cluster.objects, Prefix.layers),
    ];
  };
  expect(await host.requestsOf(() => host.collector.collect())).toEqual(["LIST doomed/"]);
  await mark(cluster, [young, old]);
  expect([await round(), await round(), await round(), await round(), await round()]).toEqual([
    [64, [old, young]],
    [64, [old]],
    [64, [old]],
    [8, [old]],
    [0, []],
  ]);
  expect([await namesIn(cluster.objects, Prefix.derivations), await namesIn(cluster.objects, Prefix.derived)]).toEqual([
    [],
    [],
  ]);
});

test("a young layer stays if a host of 0.1.0 lists it, or another host claims it during the search", async () => {
  await using cluster = await openHosts(2);
  const [user, { collector }] = cluster.hosts;
  const [listed, claimed, unused] = [
    await storeLayer(cluster, 2),
    await storeLayer(cluster, 1),
    await storeLayer(cluster),
  ];
  await mark(cluster, [listed, claimed, unused]);
  await collector.collect();
  await cluster.objects.write(`${Prefix.hosts}old`, { hostname: "old" });
  await cluster.objects.write(tagKey("theirs", "default"), { snapshot: { manifest: { disk: [listed], memory: [] } } });
  using _ = user.layers.pin([claimed]);
  await user.heartbeat.claim();
  await collector.collect();
  expect(await namesIn(cluster.objects, Prefix.layers)).toEqual([listed, claimed].sort());
});

test("replacing a tag that a host never held marks the layers that it had", async () => {
  await using cluster = await openHosts(2);
  const [first, second] = cluster.hosts;
  const layer = await storeLayer(cluster);
  await publish(first, "tool", [layer]);
  await publish(second, "tool", []);
  expect(await namesIn(cluster.objects, Prefix.doomed)).toEqual([layer]);
});

test("strays are looked for among the layers of a span of time", async () => {
  await using cluster = await openHosts(2);
  const [maker, host] = cluster.hosts;
  const [_before, stray, listed] = [
    await storeLayer(cluster, 4 * DAY_MS),
    await storeLayer(cluster, 2 * DAY_MS),
    await storeLayer(cluster, 2 * DAY_MS),
  ];
  await storeLayer(cluster);
  await publish(maker, "tool", [listed]);
  await host.collector.markStrays(Date.now() - 3 * DAY_MS, Date.now() - DAY_MS);
  expect(host.syncState.pending().map(({ key }) => key)).toEqual([Prefix.doomed + stray]);
});
