/** Every node serves templates and snapshots itself, once it has caught up. A build stays on one node. */
import { messageOf } from "../../base/errors.ts";
import { isId } from "../../base/ids.ts";
import { qualify } from "../../db/project.ts";
import { namesIn } from "../../http/api/named.ts";
import type { Warmed } from "../../http/api/schemas/distribution.ts";
import { parseSandboxReference } from "../../sandbox/diffs.ts";
import { splitName } from "../../storage/catalog/names.ts";
import { templateIdOf } from "../../storage/catalog/templates.ts";
import { byAffinity } from "../placement.ts";
import { answer, gather } from "./gather.ts";
import { type Answer, type Call, type RoutingParts, serveOn } from "./parts.ts";

/** How many nodes are asked for a build, which stays where it began when nodes come and go. */
const BUILD_GUESSES = 4;

export async function catalogCall(parts: RoutingParts, call: Call): Answer {
  await Promise.all(namesIn(call).map((name) => parts.names.catchUp(name, call.project)));
  return call.serveHere();
}

/** Builds of one name go to one node, where identical ones share a run. */
export async function buildCall(parts: RoutingParts, call: Call): Answer {
  const { membership, self } = parts;
  if (call.hop) return catalogCall(parts, call);
  const { name } = splitName(namesIn(call)[0] ?? "");
  const id = call.params.id && isId(name) ? name : templateIdOf(qualify(call.project, name));
  const guesses = new Set([byAffinity(membership.ids(), id)[0] ?? self, ...byAffinity(membership.ids("all"), id)]);
  let response: Response | undefined;
  for (const node of [...guesses].slice(0, BUILD_GUESSES)) {
    await response?.body?.cancel();
    response = await (node === self ? catalogCall(parts, call) : serveOn(parts, node, call, "here"));
    if (response?.status !== 404) break;
  }
  return response;
}

/** Any node can compare any two disks. One that has either sandbox need not wait for its upload. */
export async function diffCall(parts: RoutingParts, call: Call): Answer {
  const query = new URL(call.request.url).searchParams;
  const sides = [query.get("to") ?? "", query.get("from") ?? ""];
  const owners = sides.map((side) => parts.owners.mirror.get(parseSandboxReference(side)?.id ?? "")?.node);
  const node = call.hop ? undefined : owners.find((owner) => owner && parts.membership.nodes.get(owner));
  if (node && node !== parts.self) return serveOn(parts, node, call, "here");
  await Promise.all(sides.map((side, at) => owners[at] ?? parts.names.catchUp(side, call.project)));
  return call.serveHere();
}

export async function warmCall(parts: RoutingParts, call: Call): Answer {
  if (call.hop) return catalogCall(parts, call);
  await parts.names.catchUp(call.params.id ?? "");
  const gathered = await gather<Warmed>(parts, call);
  if (gathered instanceof Response) return gathered;
  // A node of 0.1.0 answers 404, which is no failure to a gathering.
  const silent = [...parts.membership.nodes.entries.keys()].filter(
    (id) => !gathered.items.some(({ nodeID }) => nodeID === id),
  );
  const failures = silent.map((nodeID) => ({
    nodeID,
    error: messageOf(gathered.unreached.get(nodeID) ?? "It lacks the template, or is too old for this call"),
  }));
  return answer([...gathered.items, ...failures], gathered);
}
