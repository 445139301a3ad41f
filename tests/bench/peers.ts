import { Prefix } from "../../src/storage/sync/objects.ts";
import { noCluster, startCluster } from "../support/cluster.ts";
import { pushDebianImage } from "../support/debian-image.ts";
import { allStored, startHost } from "../support/hosts.ts";
import { createHere, trafficOf } from "../support/links.ts";
import { startRegistry } from "../support/registry.ts";
import { faultyProxy } from "../support/s3.ts";
import { BenchClient } from "./client.ts";
import { mib, row } from "./measure.ts";

const MEASURE = "what the store serves when three empty nodes start one template";

async function storeTemplate(s3) {
  await using registry = await startRegistry();
  await using maker = await startHost(s3.env);
  const pull = await maker.cli(["pull", await pushDebianImage(registry, "python"), "--name", "python", "--cpu", "1"]);
  if (pull.code !== 0) throw new Error(pull.stderr);
  await allStored(maker);
}

/** In MiB: what a new store serves while `work` runs on a new cluster, and what its nodes give each other. */
async function served(nodeCount, work) {
  await using owned = new AsyncDisposableStack();
  let proxy;
  const cluster = owned.use(
    await startCluster(Array(nodeCount).fill({}), async (s3) => {
      await storeTemplate(s3);
      proxy = owned.adopt(await faultyProxy(s3), (each) => each.stop());
      return proxy.env;
    }),
  );
  const start = async (node) =>
    new BenchClient(node).run(await createHere(cluster, node, "python"), "python3 -c 'import json'");
  const before = proxy.requests.length;
  await work(cluster.nodes, start);
  const requests = proxy.requests.slice(before);
  const mebibytes = (counts) => counts.reduce((sum, bytes) => sum + bytes, 0) / 2 ** 20;
  return {
    store: mebibytes(requests.map(({ bytes }) => bytes)),
    layerRequests: requests.filter(({ key }) => key.includes(Prefix.layers)).length,
    peers: mebibytes((await Promise.all(cluster.nodes.map(trafficOf))).map(({ peer }) => peer)),
  };
}

/** The bytes are counted in front of the store. The template's maker is gone, so no node has any of it. */
export async function peers() {
  if (noCluster) return row(MEASURE, { ours: `not run: ${noCluster}` });
  const together = (nodes, start) => Promise.all(nodes.map(start));
  const inTurn = async (nodes, start) => {
    for (const node of nodes) await start(node);
  };
  const one = await served(1, together);
  for (const [when, work] of Object.entries({ "at one moment": together, "one after another": inTurn })) {
    const three = await served(3, work);
    row(`${MEASURE}, ${when}`, {
      ours: `${mib(three.store)} in ${three.layerRequests} requests, and ${mib(three.peers)} between nodes`,
      baseline: `one node ${mib(one.store)} in ${one.layerRequests}`,
      value: three.store / one.store,
      atMost: 1.3,
    });
  }
}
