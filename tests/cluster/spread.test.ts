/** The store refuses the maker's layers, so whatever reaches the other node has not waited for an upload. */
import { expect, test } from "bun:test";
import { Sandbox } from "e2b";
import { noCluster, startCluster } from "../support/cluster.ts";
import { createHere, trafficOf } from "../support/links.ts";
import { mark, markOf } from "../support/marks.ts";
import { faultyProxy } from "../support/s3.ts";
import { fork } from "../support/sandbox.ts";
import { eventually } from "../support/test-server.ts";
import { infoOf, ownerOf, stored } from "./support.ts";

const reason = noCluster ? ` (${noCluster})` : "";

test.skipIf(noCluster)(`a wide fork and a new snapshot spread before they are stored${reason}`, async () => {
  let proxy;
  await using owned = new AsyncDisposableStack();
  const makerEnv = { AENV_MEMORY_LIMIT: "2GiB" };
  await using world = await startCluster([makerEnv, { AENV_MEMORY_LIMIT: "16GiB" }], async (s3) => {
    proxy = owned.adopt(await faultyProxy(s3), (each) => each.stop());
    Object.assign(makerEnv, proxy.env);
    proxy.fault = ({ method, key }) => (/PUT|POST/.test(method) && key.includes("layers/") ? "error" : undefined);
    return {};
  });
  const [maker, other] = world.nodes;
  const id = await createHere(world, maker, "base");
  await mark(maker, id, "forked");
  const children = await fork(await Sandbox.connect(id, maker.sdk), 5);
  const owners = await Promise.all(children.map(({ sandboxId }) => ownerOf(world, sandboxId)));
  const away = children[owners.indexOf(other)].sandboxId;
  await Promise.all(children.filter(({ sandboxId }) => sandboxId !== away).map((child) => child.kill()));

  await mark(maker, id, "snapshot");
  await maker.api("POST", `/sandboxes/${id}/snapshots`, { name: "fresh" });
  const started = await createHere(world, other, "fresh");
  await Sandbox.kill(id, maker.sdk);
  expect([await markOf(other, away), await markOf(other, started)]).toEqual(["forked", "snapshot"]);
  expect((await trafficOf(other)).store).toBe(0);

  await Sandbox.pause(away, other.sdk);
  await eventually(() => proxy.requests.some(({ method, key }) => method === "PUT" && key.includes("layers/")));
  expect((await infoOf(other, away)).stored).toBe(false);
  proxy.fault = undefined;
  await stored(other, away);
  expect((await other.api("GET", "/snapshots/fresh")).body.stored).toBe(true);

  // etcd keeps a name only while it is news.
  const names = () => world.etcd.client().list("names/");
  await eventually(async () => (await names()).entries[0].value.stored);
  await other.api("DELETE", "/templates/fresh");
  expect((await maker.api("GET", "/snapshots/fresh")).status).toBe(404);
  expect((await names()).entries.map(({ value }) => [value.stamp, value.leased])).toEqual([[undefined, true]]);
});
