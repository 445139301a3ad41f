/** Who is calling, and whether they may. */
import { AenvError } from "../../base/errors.ts";
import { currentRequest } from "../../base/log.ts";
import type { RateLimit } from "../../base/rate-limit.ts";
import { canSee } from "../../db/project.ts";
import { type Caller, SERVER_KEY } from "../../ops/keys/key-ring.ts";
import { sandboxNotFound } from "../../sandbox/supervisor.ts";
import { refuseCrossSite } from "./cross-site.ts";
import type { ApiParts } from "./parts.ts";
import type { Authorisation } from "./rules.ts";

const WHERE = "AENV_API_KEY, or secrets/api-key in its home";
const callers = new WeakMap<Request, Caller>();

/** For a route that needs a key. */
export function callerOf(request: Request): Caller {
  const caller = callers.get(request);
  if (!caller) throw new AenvError("internal", "The route asked for its caller, and takes no key");
  return caller;
}

export function projectOf(request: Request): string | undefined {
  return callerOf(request).project;
}

/** For what a session may not do, such as outlive itself. */
export function refuseSession(request: Request): void {
  if (callerOf(request).expiresAt) throw new AenvError("forbidden", "This needs an API key, and not a session's token");
}

/** Undefined for a route that needs no key. */
export async function authorise(
  request: Request,
  auth: Authorisation,
  { access, cluster }: ApiParts<"access" | "cluster">,
  rateLimit: RateLimit,
): Promise<Caller | undefined> {
  if (auth === "none") return undefined;
  const { headers } = request;
  const bearer = auth === "key or bearer" ? /^Bearer +(.+)/i.exec(headers.get("authorization") ?? "")?.[1] : undefined;
  const given = headers.get("x-api-key") ?? bearer;
  let caller = access.ring.verify(given);
  if (!caller) rateLimit.take("without a valid key");
  if (!caller && given) {
    await cluster?.refreshKeys();
    caller = access.ring.verify(given);
  }
  const problem = given ? "The API key is wrong or revoked" : "The header X-API-Key is missing";
  if (!caller) throw new AenvError("unauthorized", `${problem}. The server's key is ${WHERE}`);
  if (caller.expiresAt) refuseCrossSite(request);
  currentRequest().key = caller.key;
  rateLimit.take(caller.project ? `of the project ${caller.project}` : `with the key ${caller.key}`);
  if (auth === "server key" ? caller.key !== SERVER_KEY : auth !== "key" && caller.project)
    throw new AenvError("forbidden", `Only the server's own key may do this: ${WHERE}`);
  callers.set(request, caller);
  return caller;
}

/** Whatever a route does with the sandbox in its path, another project's is one that does not exist. */
export function checkSandbox(
  { records, profiles }: ApiParts<"records" | "profiles">,
  { route, params, project }: { route: string; params: Record<string, string | undefined>; project?: string },
): void {
  if (!project || !route.includes("/sandboxes/:id")) return;
  const { id = "" } = params;
  if (!canSee(project, (records.find(id)?.settings ?? profiles.find(id))?.project)) throw sandboxNotFound(id);
}
