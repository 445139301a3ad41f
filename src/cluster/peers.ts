/** How nodes call each other: on their ordinary ports, with a header that is signed with the cluster's secret. */
import { createHmac } from "node:crypto";
import { Agent as HttpAgent, request as httpRequest, type RequestOptions } from "node:http";
import { Agent as HttpsAgent, request as httpsRequest } from "node:https";
import type { Duplex } from "node:stream";
import { AenvError, codeOf, messageOf } from "../base/errors.ts";
import { secretsMatch } from "../base/ids.ts";
import { kindOfStatus } from "../http/api/errors.ts";
import { exchange, upgrade } from "../http/proxy/http.ts";
import { normalTarget, targetOf } from "../http/proxy/target.ts";
import { withoutHopByHop } from "../http/proxy/upstream.ts";

const LINK_HEADER = "x-aenv-link";
export const PEER_PATH = "/cluster/";
/** A stale map costs a hop, and so does a sandbox that moves meanwhile. */
const MAX_HOPS = 4;
const CLOCK_SKEW_MS = 300_000;

/** How a request came from another node. */
export interface Hop {
  /**
   * `here`: serve it. `place`: choose its node. `owner`: serve it, or pass it on if its sandbox has moved.
   * `layers`: it is a storage daemon's.
   */
  scope: "here" | "place" | "owner" | "layers";
  count: number;
}

/** A request on its way through this node. */
export interface Incoming {
  request: Request;
  /** The connection of a request for a WebSocket. */
  client?: Duplex;
  hop?: Hop;
  /** Once it has been read, so that it can be sent more than once. */
  body?: Buffer;
}

/** It never got there, so it may be sent elsewhere. */
export class NotDelivered extends AenvError {}

/** What it takes to find the other nodes. */
export interface Members {
  nodes: { get(id: string): { url: string } | undefined };
  /** Aborts when that node has left. */
  departure(id: string): AbortSignal;
}

export class Peers {
  private readonly agents: Record<string, HttpAgent>;

  constructor(
    private readonly membership: Members,
    /** It changes if etcd loses its data. */
    private readonly shared: { secret: string },
    ca: string | undefined,
  ) {
    this.agents = { "http:": new HttpAgent({ keepAlive: true }), "https:": new HttpsAgent({ keepAlive: true, ca }) };
  }

  /** Whether a request says that it has this scope. Only `receive` checks that. */
  claims(request: Request, scope: Hop["scope"]): boolean {
    return request.headers.get(LINK_HEADER)?.split(" ")[2] === scope;
  }

  /** Undefined for a client's own request. A forwarded one gets back the Host that its client sent. */
  receive(request: Request): Hop | undefined {
    const header = request.headers.get(LINK_HEADER);
    if (header === null) return undefined;
    const [signature, time, scope, count, host = ""] = header.split(" ");
    const claims = header.slice(header.indexOf(" ") + 1);
    if (!secretsMatch(signature, this.sign(request.method, normalTarget(request), claims)))
      throw new AenvError("unauthorized", `The header ${LINK_HEADER} is not from a node of this cluster`);
    if (Math.abs(Date.now() - Number(time)) > CLOCK_SKEW_MS)
      throw new AenvError("unavailable", "The clocks of two nodes are over five minutes apart");
    request.headers.delete(LINK_HEADER);
    if (host) request.headers.set("host", host);
    return { scope: scope as Hop["scope"], count: Number(count) };
  }

  /** Streams a request to a node, and its answer back. It resolves to undefined once it has become a WebSocket. */
  async forward(
    node: string,
    { request, client, hop, body }: Incoming,
    scope: Hop["scope"],
    signal: AbortSignal = request.signal,
  ): Promise<Response | undefined> {
    const count = (hop?.count ?? 0) + 1;
    if (count > MAX_HOPS) throw new AenvError("unavailable", "The nodes disagree on who serves this. Try again");
    const headers = withoutHopByHop(request.headers);
    const host = headers.get("host") ?? "";
    headers.delete("host");
    if (!headers.has("x-forwarded-host")) headers.set("x-forwarded-host", host);
    if (!headers.has("x-forwarded-proto")) headers.set("x-forwarded-proto", new URL(request.url).protocol.slice(0, -1));
    // Nodes of the first release know a target only in its normal form, so that is what is signed.
    headers.set(LINK_HEADER, this.header(request.method, normalTarget(request), { scope, count }, host));
    const options = { method: request.method, path: targetOf(request), headers: Object.fromEntries(headers) };
    return this.send(node, signal, (open, where, until) =>
      client
        ? upgrade(open, { ...where, ...options }, client, until)
        : exchange(open, { ...where, ...options }, body ?? request.body, until),
    );
  }

  /** Calls one of `PeerCalls` on another node. */
  async call<Result>(node: string, name: string, argument: object, signal?: AbortSignal): Promise<Result> {
    const path = PEER_PATH + name;
    const headers = { [LINK_HEADER]: this.header("POST", path, { scope: "here", count: 1 }, "") };
    const body = Buffer.from(JSON.stringify(argument));
    const response = await this.send(node, signal, (open, where, until) =>
      exchange(open, { ...where, method: "POST", path, headers }, body, until),
    );
    const reply = (await response.json()) as { result: Result; message?: string };
    if (!response.ok) throw new AenvError(kindOfStatus(response.status), `The node ${node}: ${reply.message}`);
    return reply.result;
  }

  /** The signature covers the target's query. */
  get(node: string, target: string, scope: Hop["scope"], signal: AbortSignal): Promise<Response> {
    const headers = { [LINK_HEADER]: this.header("GET", target, { scope, count: 1 }, "") };
    return this.send(node, signal, (open, where, until) =>
      exchange(open, { ...where, method: "GET", path: target, headers }, null, until),
    );
  }

  private async send<Answer>(
    node: string,
    signal: AbortSignal | undefined,
    ask: (open: typeof httpRequest, where: Omit<RequestOptions, "headers">, until: AbortSignal) => Promise<Answer>,
  ): Promise<Answer> {
    const { protocol, hostname, port } = this.urlOf(node);
    const where: RequestOptions = { host: hostname.replace(/^\[|\]$/g, ""), port, agent: this.agents[protocol] };
    // Without this, a stream from a node that has lost its power would never end.
    const until = AbortSignal.any([this.membership.departure(node), ...(signal ? [signal] : [])]);
    const open = protocol === "https:" ? httpsRequest : httpRequest;
    return ask(open, where, until).catch((error: unknown) => {
      throw this.failure(node, until.aborted ? until.reason : error);
    });
  }

  private urlOf(node: string): URL {
    const url = this.membership.nodes.get(node)?.url;
    if (!url) throw new NotDelivered("unavailable", `The node ${node} has left the cluster`);
    return new URL(url);
  }

  private failure(node: string, error: unknown): AenvError {
    const refused = ["ECONNREFUSED", "EHOSTUNREACH", "ENETUNREACH"].includes(codeOf(error) ?? "");
    const message = `The node ${node} does not answer: ${messageOf(error)}`;
    return new (refused ? NotDelivered : AenvError)("unavailable", message, { cause: error });
  }

  private header(method: string, target: string, { scope, count }: Hop, host: string): string {
    const claims = `${Date.now()} ${scope} ${count} ${host}`.trim();
    return `${this.sign(method, target, claims)} ${claims}`;
  }

  private sign(method: string, target: string, claims: string): string {
    return createHmac("sha256", this.shared.secret).update(`${method}\n${target}\n${claims}`).digest("hex");
  }
}
