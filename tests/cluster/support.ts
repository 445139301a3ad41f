import { Sandbox } from "e2b";
import { eventually } from "../support/test-server.ts";

export async function infoOf(node, id) {
  return (await node.api("GET", `/sandboxes/${id}`)).body;
}

export async function ownerOf({ nodes }, id, via = nodes[0]) {
  const { nodeID } = await infoOf(via, id);
  return nodes.find((node) => node.id === nodeID);
}

/** Runs `work` while only `wanted` take new sandboxes. The others must be empty. */
export async function onlyOn({ nodes, formed }, wanted, work) {
  const others = nodes.filter((node) => !wanted.includes(node));
  for (const node of others) await node.api("POST", "/drain", {});
  try {
    return await work();
  } finally {
    for (const node of others) await node.api("POST", "/drain", { cancel: true });
    await formed();
  }
}

export function createOn(world, node, count, template = "base") {
  return onlyOn(world, [node], () =>
    Promise.all(Array.from({ length: count }, () => Sandbox.create(template, node.sdk))),
  );
}

export function stored(node, id) {
  return eventually(async () => (await infoOf(node, id)).stored, "the pause to be stored");
}

function fileCall(node, { volumeId, token }, path, init = {}) {
  const headers = { authorization: `Bearer ${token}` };
  return fetch(`${node.url}/volumecontent/${volumeId}/file?path=${path}&force=true`, { ...init, headers });
}

/** Through the content API of one node. It returns the status. */
export async function writeThrough(node, volume, path, body) {
  const answer = await fileCall(node, volume, path, { method: "PUT", body });
  await answer.text();
  return answer.status;
}

export async function readThrough(node, volume, path) {
  return (await fileCall(node, volume, path)).text();
}
