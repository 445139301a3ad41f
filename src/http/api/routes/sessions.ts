/** A browser holds a session's token, which ends, and never the key. */
import { LRUCache } from "lru-cache";
import { AenvError } from "../../../base/errors.ts";
import { randomToken, sha256 } from "../../../base/ids.ts";
import { type Caller, SERVER_KEY } from "../../../ops/keys/key-ring.ts";
import { callerOf, refuseSession } from "../callers.ts";
import { refuseCrossSite } from "../cross-site.ts";
import type { ApiParts } from "../parts.ts";
import { routes } from "../rules.ts";
import { Identity, Session, SignInCode } from "../schemas/sessions.ts";
import { timestamp } from "../views.ts";

const SESSION_MS: number = 12 * 3_600_000;
const CODE_MS = 300_000;
const MAX_CODES = 1000;

function identityOf({ key, project, expiresAt }: Caller): Identity {
  const role = key === SERVER_KEY ? "server" : project ? "project" : "operator";
  return { key, project, role, expiresAt: expiresAt ? timestamp(expiresAt) : undefined };
}

export function sessionRoutes({ access: { ring }, syncState }: ApiParts<"access" | "syncState">) {
  /** The token that each code gives, by the code's hash. */
  const codes = new LRUCache<string, string>({ max: MAX_CODES, ttl: CODE_MS });
  const slotOf = (code: string): string => sha256(code).toString("hex");
  const open = (request: Request): string => {
    refuseCrossSite(request);
    refuseSession(request);
    return ring.sessionFor(callerOf(request), Date.now() + SESSION_MS) ?? "";
  };
  const view = (token: string | undefined): { token: string; expiresAt: string } => {
    const expiresAt = ring.verify(token)?.expiresAt;
    if (token && expiresAt) return { token, expiresAt: timestamp(expiresAt) };
    throw new AenvError("unauthorized", "The link has been used, or has expired. Run `aenv console` for a new one");
  };
  return routes("keys")
    .guard({ auth: "key", placement: "here" })
    .post("/sessions", ({ request, status }) => status(201, view(open(request))), {
      response: { 201: Session },
      detail: { summary: "Exchange a key for a token that stands for it for 12 hours" },
    })
    .get("/sessions/current", ({ request }) => identityOf(callerOf(request)), {
      response: Identity,
      detail: { summary: "Whose key or token this is" },
    })
    .post(
      "/sessions/codes",
      ({ request, status }) => {
        const code = randomToken();
        codes.set(slotOf(code), open(request));
        return status(201, { node: syncState.hostId, code });
      },
      { response: { 201: SignInCode }, detail: { summary: "Make a code that gives a session once, within 5 minutes" } },
    )
    .post(
      "/sessions/redeem",
      ({ request, body, status }) => {
        refuseCrossSite(request);
        const token = codes.get(slotOf(body.code));
        codes.delete(slotOf(body.code));
        return status(201, view(token));
      },
      {
        auth: "none",
        placement: "node",
        body: SignInCode,
        response: { 201: Session },
        detail: { summary: "Exchange a code for its session" },
      },
    );
}
