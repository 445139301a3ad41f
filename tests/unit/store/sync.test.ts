import { expect, test } from "bun:test";
import * as fc from "fast-check";
import { Prefix } from "../../../src/storage/sync/objects.ts";
import { RUN, runningRecord } from "../catalog.ts";
import { listed, openHosts } from "./hosts.ts";

const SEEDED = { seed: 1, numRuns: 30 };
const faults = fc.constantFrom(undefined, undefined, "request lost", "answer lost");

async function tagsOf(host) {
  const all = (await listed(host, "template")).flatMap(({ id, name }) =>
    host.templates.tags(id).map(({ tag, snapshotId }) => [`${name}:${tag}`, snapshotId]),
  );
  return Object.fromEntries(all);
}

const tagSteps = fc.array(
  fc.record({
    action: fc.constantFrom("publish", "publish", "untag", "push", "pull", "look up"),
    host: fc.nat(1),
    name: fc.constantFrom("one", "two"),
    tag: fc.constantFrom("default", "next"),
    fault: faults,
    spared: fc.nat(4),
  }),
  { maxLength: 20, size: "max" },
);

/** Returns the snapshot that the tag now has, if the step changed it. */
async function take(host, { action, name, tag, fault, spared }) {
  const template = host.templates.find(name);
  if (action === "push") await host.push(fault, spared);
  if (action === "look up") await host.lookUps.lookUp(name);
  if (action === "pull") await host.pull();
  if (action === "untag" && template) await host.templates.untag(template, [tag]);
  if (action !== "publish") return undefined;
  const snapshotId = host.capture();
  host.templates.publish({ kind: "template", name, tags: [tag], snapshotId });
  return snapshotId;
}

async function settle(hosts) {
  for (const host of hosts) await host.push();
  for (const host of hosts) await host.pull();
  for (const host of hosts) expect(host.syncState.pending()).toEqual([]);
}

test("hosts that change the same tags agree once each has pushed and pulled, whatever failed before", async () => {
  const property = fc.asyncProperty(tagSteps, async (steps) => {
    await using cluster = await openHosts(3);
    const [first, second, newcomer] = cluster.hosts;
    for (const step of steps) await take(cluster.hosts[step.host], step);
    await settle(cluster.hosts);
    expect(await tagsOf(second)).toEqual(await tagsOf(first));
    expect(await tagsOf(newcomer)).toEqual(await tagsOf(first));
  });
  await fc.assert(property, SEEDED);
}, 60_000);

test("no pull and no fault loses the last change to a tag that one host writes", async () => {
  const property = fc.asyncProperty(tagSteps, async (steps) => {
    await using cluster = await openHosts(2);
    const expected = {};
    for (const step of steps) {
      const name = `${step.name}${step.host}`;
      const snapshotId = await take(cluster.hosts[step.host], { ...step, name });
      if (snapshotId) expected[`${name}:${step.tag}`] = snapshotId;
      if (step.action === "untag") delete expected[`${name}:${step.tag}`];
    }
    await settle(cluster.hosts);
    expect(await Promise.all(cluster.hosts.map(tagsOf))).toEqual([expected, expected]);
  });
  await fc.assert(property, SEEDED);
}, 60_000);

test("a sandbox counts as stored only while the store has its last pause, though it changes during an upload", async () => {
  const actions = fc.constantFrom("pause or resume", "pause or resume", "push", "begin a push");
  const steps = fc.array(fc.tuple(actions, faults), { maxLength: 20, size: "max" });
  const property = fc.asyncProperty(steps, async (taken) => {
    await using cluster = await openHosts(1);
    const [{ records, syncState, objects, capture, push }] = cluster.hosts;
    const key = `${Prefix.sandboxes}one`;
    records.insert("create", runningRecord("one", capture()));
    const check = async () => {
      const { run, snapshotId } = records.find("one");
      if (!syncState.isStored(key)) return;
      const stored = await objects.read(key);
      expect(stored.resumed).toBe(run !== null);
      if (!run) expect(stored.snapshot.id).toBe(snapshotId);
    };
    let pushing;
    for (const [action, fault] of taken) {
      const record = records.find("one");
      const resume = { type: "resume", run: RUN, seconds: 1, settings: record.settings, snapshotId: record.snapshotId };
      if (action === "pause or resume")
        records.apply(record, record.run ? { type: "pause", snapshotId: capture() } : resume);
      await pushing;
      await check();
      if (action !== "pause or resume") pushing = push(fault);
      await (action === "push" ? pushing : new Promise(setImmediate));
    }
    await pushing;
    await push();
    await check();
    expect(records.find("one").run !== null || syncState.isStored(key)).toBe(true);
    records.delete(records.find("one"));
    await push();
    expect(await objects.read(key)).toBeUndefined();
  });
  await fc.assert(property, SEEDED);
}, 60_000);
