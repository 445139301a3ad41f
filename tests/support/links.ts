/** Acts as one more node of a test's cluster, with the secret from its etcd. */
import { Key } from "../../src/cluster/layout.ts";
import { Peers } from "../../src/cluster/peers.ts";

export async function viewOf({ etcd, nodes }) {
  const { secret } = (await etcd.client().get(Key.cluster)).value;
  return { self: "test", secret, nodes: Object.fromEntries(nodes.map(({ id, url }) => [id, { url }])), unstored: {} };
}

/** Creates a sandbox on this very node, as when another has placed it there. Returns its ID. */
export async function createHere(cluster, node, templateID) {
  const view = await viewOf(cluster);
  const members = { nodes: new Map(Object.entries(view.nodes)), departure: () => new AbortController().signal };
  const headers = { "x-api-key": node.apiKey, "content-type": "application/json", host: new URL(node.url).host };
  const request = new Request(`${node.url}/v2/sandboxes`, { method: "POST", headers });
  const body = Buffer.from(JSON.stringify({ templateID, timeout: 3600 }));
  const answer = await (await new Peers(members, view, undefined).forward(node.id, { request, body }, "here")).json();
  if (!answer.sandboxID) throw new Error(answer.message);
  return answer.sandboxID;
}

/** What a server has fetched of layers, by source, and what it has `served` to other nodes. */
export async function trafficOf(server) {
  const text = await (await fetch(`${server.url}/metrics`, { headers: { "x-api-key": server.apiKey } })).text();
  const lines = text.matchAll(/^aenv_layer_(?:fetched_bytes_total\{source="(\w+)"\}|(served)_bytes_total) (\d+)/gm);
  return Object.fromEntries(lines.map(([, source, served, bytes]) => [source ?? served, Number(bytes)]));
}
