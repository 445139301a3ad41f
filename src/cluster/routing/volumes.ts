/** Takes a call about a volume to its home. One that has none is read anywhere, and changed where it then gets one. */
import { AenvError } from "../../base/errors.ts";
import { isId } from "../../base/ids.ts";
import { canSee } from "../../db/project.ts";
import { hasToken } from "../../http/api/routes/volume-content.ts";
import { volumeIdOf } from "../../volume/volumes.ts";
import { byAffinity } from "../placement.ts";
import { type Answer, type Call, type RoutingParts, serveOn } from "./parts.ts";
import type { SandboxRouter } from "./sandboxes.ts";

export async function volumeCall(parts: RoutingParts, sandboxes: SandboxRouter, call: Call): Answer {
  const { volumes, membership, names, self } = parts;
  const { params, fields, request, project } = call;
  const id = params.id ?? (typeof fields.name === "string" ? volumeIdOf(fields.name, project) : undefined);
  const reads = request.method === "GET" || request.method === "HEAD";
  if (id === undefined ? !reads : !isId(id)) return call.serveHere();
  const holder = await volumes.role.holder();
  const holderDecides = holder && !call.hop && volumes.role.isOld(holder);
  const node = (id && !holderDecides && (await volumes.locate(id))) || holder;
  if (node && node !== self) return serveOn(parts, node, call, "owner");
  if (!id) return names.catchUpAll("volume").then(call.serveHere);
  const [ready] = !node && !reads && !call.hop && membership.draining ? byAffinity(membership.ids(), id) : [];
  if (ready) return serveOn(parts, ready, call, "owner");
  await volumes.lookUp(id);
  if (reads || isRefused(parts, call, id)) return call.serveHere();

  let use = await volumes.use(id);
  if (!(Symbol.dispose in use) && use.writer) {
    // This waits while it moves, and brings it back if its node was lost.
    const owner = await sandboxes.locate(use.writer, true);
    if (owner !== self) return serveOn(parts, owner, call, "owner");
    use = await volumes.use(id);
  }
  if (Symbol.dispose in use) {
    using _ = use;
    return await call.serveHere();
  }
  if (use.node && use.node !== self) return serveOn(parts, use.node, call, "owner");
  throw new AenvError("unavailable", `The volume's writer ${use.writer} is moving to another node. Try again`);
}

/** A call that its route will refuse gives the volume no home. */
function isRefused({ node }: RoutingParts, { params, request, project }: Call, id: string): boolean {
  const volume = node.mounts.volumes.find(id);
  if (!params.id) return volume !== undefined;
  if (!volume) return true;
  const isContent = new URL(request.url).pathname.startsWith("/volumecontent/");
  return isContent ? !hasToken(request, volume) : !canSee(project, volume.project);
}
