import { expect, test } from "bun:test";
import * as fc from "fast-check";
import { randomId } from "../../../src/base/ids.ts";
import { templateIdOf } from "../../../src/storage/catalog/templates.ts";
import { DAY_MS } from "../../../src/storage/sync/feed.ts";
import { Prefix, tagKey, timePath } from "../../../src/storage/sync/objects.ts";
import { listed, openHosts } from "./hosts.ts";

const publish = (host, name, more = {}) =>
  host.templates.publish({ kind: "template", name, tags: ["default"], snapshotId: host.capture(), ...more });
const held = (host) => host.templates.all("template").map(({ template }) => template.name);
const keysOf = (objects, prefix) => Array.fromAsync(objects.list(prefix), ({ key }) => key);

/** As a host of 0.1.0 writes a tag: without a word to the feed or the index. */
async function writeAsOldHost(objects, name, snapshotId = Bun.randomUUIDv7()) {
  const template = { id: templateIdOf(name), kind: "template", name, public: false, createdAt: 1, updatedAt: 1 };
  const snapshot = { id: snapshotId, manifest: { version: 1, disk: [], memory: [] }, state: "", createdAt: 1 };
  await objects.write(`${Prefix.hosts}old`, { hostname: "old" });
  await objects.write(tagKey(template.id, "default"), { template, tag: "default", createdAt: 1, snapshot });
}

test("a host fetches a name when it is first used, and then follows only that one", async () => {
  await using cluster = await openHosts(1);
  const [maker] = cluster.hosts;
  for (const name of ["used", "unused"]) publish(maker, name);
  await maker.push();
  const user = await cluster.join();
  expect(user.objects.requests.filter((line) => line.startsWith("GET tags/"))).toEqual([]);
  const id = templateIdOf("used");
  const lookUps = () => Promise.all([1, 2, 3].map(() => user.lookUps.lookUpFor("used", undefined)));
  expect(await user.requestsOf(lookUps)).toEqual([`LIST tags/${id}/`, `GET tags/${id}/default.tag`]);
  expect(await user.requestsOf(lookUps)).toEqual([]);

  for (const name of ["used", "unused"]) publish(maker, name);
  await maker.push();
  await user.pull();
  expect([held(user), user.templates.resolve("used").tag]).toEqual([["used"], maker.templates.resolve("used").tag]);
  expect(await user.requestsOf(user.pull)).toEqual(["LIST hosts/", "LIST changes/"]);
  await maker.templates.delete(maker.templates.get("used"));
  await maker.push();
  await user.pull();
  expect(held(user)).toEqual([]);
  expect(await keysOf(cluster.objects, `${Prefix.index}template/`)).toHaveLength(1);
});

test("a project's use of a shared template asks once for its own of that name, until the feed has news", async () => {
  await using cluster = await openHosts(2);
  const [maker, user] = cluster.hosts;
  await maker.templates.setPublic(publish(maker, "tool"), true);
  await maker.push();
  const meant = async () => (await user.lookUps.lookUpFor("tool", "red")) && user.templates.locate("tool", "red");
  expect([await meant(), await user.requestsOf(meant)]).toEqual(["tool", []]);
  publish(maker, "red~tool", { owner: { project: "red" } });
  await maker.push();
  await user.pull();
  expect(await meant()).toBe("red~tool");
});

test("pages through any host are those of one host that holds everything", async () => {
  const sandboxes = [randomId(), randomId()];
  const item = fc.record({
    kind: fc.constantFrom("template", "snapshot"),
    project: fc.constantFrom(undefined, "red", "blue"),
    isPublic: fc.boolean(),
    sandboxId: fc.constantFrom(...sandboxes),
    createdAt: fc.constantFrom(1, 1000, 1001, 1_800_000_000_000),
    fate: fc.constantFrom("kept", "kept", "deleted", "hidden"),
  });
  const property = fc.asyncProperty(
    fc.array(item, { maxLength: 25, size: "max" }),
    fc.integer({ min: 1, max: 4 }),
    async (items, limit) => {
      await using cluster = await openHosts(2, { held: 3 });
      const [maker, reader] = cluster.hosts;
      const made = items.map(({ kind, project, sandboxId }) =>
        publish(maker, undefined, { kind, sandboxId, owner: { project } }),
      );
      for (const [index, { id }] of made.entries())
        maker.db.orm.run(
          `UPDATE templates SET created_at = ${items[index].createdAt}, public = ${items[index].isPublic} WHERE id = '${id}'`,
        );
      await maker.push();
      for (const [index, { fate }] of items.entries()) {
        if (fate === "deleted") await maker.templates.delete(made[index]);
        if (fate === "hidden") await maker.templates.setPublic(made[index], false);
      }
      await maker.push();
      const filters = [{}, { project: "red" }, { sandboxId: sandboxes[0] }, { idPrefix: made[0]?.id.slice(0, 1) }];
      for (const kind of ["template", "snapshot"]) {
        for (const filter of filters) {
          const expected = maker.templates.list(kind, filter, {}).items.map(({ template }) => template);
          expect(await listed(reader, kind, filter, limit)).toEqual(expected);
        }
      }
    },
  );
  await fc.assert(property, { seed: 1, numRuns: 25 });
}, 60_000);

test("a page fetches only its own templates", async () => {
  await using cluster = await openHosts(2);
  const [maker, reader] = cluster.hosts;
  for (let number = 0; number < 30; number++) publish(maker, `task-${number}`);
  maker.db.orm.run("UPDATE templates SET created_at = rowid");
  await maker.push();
  await reader.listing.page("template", {}, { limit: 3 });
  expect(held(reader)).toEqual(["task-29", "task-28", "task-27", "task-26"]);
});

test("a page lacks nothing that the host evicts while it is being fetched", async () => {
  await using cluster = await openHosts(2, { held: 1 });
  const [maker, reader] = cluster.hosts;
  for (const name of ["a", "b", "c"]) publish(maker, name);
  await maker.push();
  await reader.puller.pullTags(templateIdOf("a"));
  const { pullTags } = reader.puller;
  reader.puller.pullTags = async (id) => {
    await pullTags.call(reader.puller, id);
    while (reader.evictor.evict());
  };
  expect((await listed(reader, "template")).map(({ name }) => name).sort()).toEqual(["a", "b", "c"]);
});

test("a host drops its copies beyond its limit, but not what is unstored, in use or metered, and the store never hears", async () => {
  await using cluster = await openHosts(1, { held: 3 });
  const [host] = cluster.hosts;
  const names = ["in-use", "a", "b", "c", "d"];
  publish(host, "red~metered", { owner: { project: "red" } });
  host.metered.push("red");
  for (const name of names) publish(host, name, { snapshotId: host.capture([Bun.randomUUIDv7()]) });
  await host.push();
  await host.lookUps.lookUp("in-use");
  for (const name of ["unstored-1", "unstored-2", "unstored-3"]) publish(host, name);
  const pending = host.syncState.pending();
  while (host.evictor.evict());
  expect(held(host).sort()).toEqual(["in-use", "red~metered", "unstored-1", "unstored-2", "unstored-3"]);
  expect(host.syncState.pending()).toEqual(pending);
  expect(await host.lookUps.lookUp("b")).toBe(true);
  expect(host.snapshots.manifest(host.templates.resolve("b").tag.snapshotId).disk).toHaveLength(1);
});

test("what a host of 0.1.0 writes is found, followed and listed", async () => {
  await using cluster = await openHosts(1);
  const [host] = cluster.hosts;
  await writeAsOldHost(cluster.objects, "first");
  await host.lookUps.lookUp("first");
  await writeAsOldHost(cluster.objects, "first", "rebuilt");
  await writeAsOldHost(cluster.objects, "second");
  await host.pull();
  expect([held(host), host.templates.resolve("first").tag.snapshotId]).toEqual([["first"], "rebuilt"]);
  expect((await listed(host, "template")).map(({ name }) => name).sort()).toEqual(["first", "second"]);
});

test("a host that was away for longer than the feed is kept looks at all that it holds", async () => {
  await using cluster = await openHosts(2);
  const [maker, away] = cluster.hosts;
  const template = publish(maker, "gone");
  await maker.push();
  await away.lookUps.lookUp("gone");
  await maker.templates.delete(template);
  await maker.push();
  for (const key of await keysOf(cluster.objects, Prefix.changes)) await cluster.objects.delete(key);
  const [old, recent] = [8, 6].map((days) => `${Prefix.changes}${timePath(Date.now() - days * DAY_MS)}.other`);
  for (const key of [old, recent]) await cluster.objects.write(key, {});
  await maker.feed.trim(maker.signal);
  expect(await keysOf(cluster.objects, Prefix.changes)).toEqual([recent]);
  away.syncState.record("has read the feed until", `${Date.now() - 8 * DAY_MS}`);
  await away.pull();
  expect(held(away)).toEqual([]);
});
