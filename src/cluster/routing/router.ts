import type { Duplex } from "node:stream";
import { withDeadline } from "../../base/async.ts";
import { AenvError, kindOf, messageOf } from "../../base/errors.ts";
import type { ApiCall, Placement } from "../../http/api/rules.ts";
import { routeOf } from "../../http/proxy/route.ts";
import type { StepCapture } from "../../sandbox/steps.ts";
import { type StoredSnapshot, unpackSnapshot } from "../../storage/sync/objects.ts";
import type { ForkMessage, ForkOutcome } from "../coordinator.ts";
import { lendTag } from "../layers/tag-loans.ts";
import { type Hop, PEER_PATH } from "../peers.ts";
import type { ReleaseOrder } from "../volumes.ts";
import { allEvents, allHistories, allMetrics, allUsage, mergedStream } from "./activity.ts";
import { CreateRouter } from "./creates.ts";
import { bulk, listEverywhere, listSandboxes } from "./gather.ts";
import { type Answer, type Call, type RoutingParts, serveOn } from "./parts.ts";
import { SandboxRouter } from "./sandboxes.ts";
import { buildCall, catalogCall, diffCall, warmCall } from "./templates.ts";
import { volumeCall } from "./volumes.ts";

/** How long an answer waits for etcd to hear of what the call changed. */
const ANNOUNCE_MS = 3000;

/** Lets any node take any request: traffic by its sandbox, and a call by the placement that its route declares. */
export class Router {
  private readonly sandboxes: SandboxRouter;
  private readonly placements: Record<Placement, (call: Call) => Answer>;
  private readonly hops = new WeakMap<Request, Hop | undefined>();

  constructor(private readonly parts: RoutingParts) {
    const { names, membership, self } = parts;
    const creates = new CreateRouter(parts);
    const here = (call: Call): Answer => call.serveHere();
    const everywhere = (join: (call: Call) => Answer) => (call: Call) => (call.hop ? here(call) : join(call));
    this.sandboxes = new SandboxRouter(parts);
    this.placements = {
      here,
      "here, even if cut off": here,
      "new sandbox": (call) => creates.create(call),
      sandbox: (call) => this.sandboxes.control(call),
      resume: (call) => this.sandboxes.control(call, "resume"),
      rollback: (call) => this.sandboxes.control(call, "rollback"),
      history: (call) => this.sandboxes.history(call),
      diff: (call) => diffCall(parts, call),
      "all metrics": everywhere((call) => allMetrics(parts, call)),
      "all histories": everywhere((call) => allHistories(parts, call)),
      "all usage": everywhere((call) => allUsage(parts, call)),
      "all events": everywhere((call) => allEvents(parts, call)),
      "event stream": everywhere((call) => mergedStream(parts, call)),
      "all sandboxes": everywhere((call) => listSandboxes(parts, call, false)),
      "page of sandboxes": everywhere((call) => listSandboxes(parts, call, true)),
      "all caches": (call) => warmCall(parts, call),
      bulk: everywhere((call) => bulk(parts, call)),
      "all nodes": everywhere((call) => listEverywhere(parts, call, "id")),
      "all builds": everywhere((call) => listEverywhere(parts, call, "buildID")),
      node: (call) => {
        const id = String(call.params.id ?? call.fields.node ?? new URL(call.request.url).searchParams.get("node"));
        return serveOn(parts, !call.hop && membership.nodes.get(id) ? id : self, call, "here");
      },
      build: (call) => buildCall(parts, call),
      template: (call) => catalogCall(parts, call),
      "all templates": (call) => names.catchUpAll("template").then(call.serveHere),
      "all snapshots": (call) => names.catchUpAll("snapshot").then(call.serveHere),
      volumes: (call) => volumeCall(parts, this.sandboxes, call),
    };
  }

  /** Takes every request that reaches this node. `api` calls `place` once it knows a call's route. */
  async handle(request: Request, client: Duplex | undefined, api: (request: Request) => Promise<Response>): Answer {
    const { peers, membership, names, owners, node } = this.parts;
    const hop = peers.receive(request);
    const route = routeOf(request);
    const peerCall = hop && new URL(request.url).pathname.split(PEER_PATH);
    if (route || peerCall?.[0] === "") membership.checkHeld();
    if (route) return this.sandboxes.traffic({ request, client, hop }, route);
    if (peerCall?.[0] === "") return this.answerPeer(request, peerCall[1] ?? "");
    this.hops.set(request, hop);
    const response = await api(request);
    const told = Promise.all([names.announce(), owners.flush(), node.quotas.publish("limited")]).catch(() => undefined);
    if (!membership.etcdIsDown) await withDeadline(told, ANNOUNCE_MS, "etcd").catch(() => undefined);
    return response;
  }

  place(placement: Placement, call: ApiCall): Promise<Response> {
    if (placement !== "here, even if cut off") this.parts.membership.checkHeld();
    return this.placements[placement]({ ...call, hop: this.hops.get(call.request) }) as Promise<Response>;
  }

  /** What nodes ask of each other. */
  private async answerPeer(request: Request, name: string): Promise<Response> {
    const { node, ownership, volumes, gateway } = this.parts;
    const calls: Record<string, (argument: never) => unknown> = {
      flush: ({ key }: { key: string }) => node.storeSync.flush(key),
      lendTag: ({ key }: { key: string }) => lendTag(this.parts, key),
      receive: ({ id }: { id: string }) => ownership.receive(id),
      storeVolume: ({ id }: { id: string }) => volumes.store(id),
      releaseVolume: (order: ReleaseOrder) => volumes.release(order),
      fork: (message: ForkMessage) => this.fork(message, request.signal),
      disk: ({ id, step, project }: { id: string; step?: number; project?: string }) =>
        node.diffs.lend(id, step, project),
      step: ({ id, capture, snapshot }: { id: string; capture: StepCapture; snapshot: StoredSnapshot }) =>
        node.db.transaction(() => {
          node.snapshots.put(unpackSnapshot(snapshot));
          node.steps.add(node.sandboxes.get(id), capture);
        }),
      find: ({ url, method, token }: { url: string; method?: string; token: string | null }) =>
        gateway.find(new Request(url, { method, headers: token ? { "x-access-token": token } : {} })),
    };
    if (!Object.hasOwn(calls, name))
      throw new AenvError("unsupported", `This node is too old to know the call ${name}`);
    return Response.json({ result: await calls[name]?.((await request.json()) as never) });
  }

  /** This node's share of another's fork. That one pins the layers until it has the answer. */
  private async fork(
    { snapshot: stored, heritage: spec, count, history: rows = [], unstored }: ForkMessage,
    signal: AbortSignal,
  ): Promise<ForkOutcome[]> {
    const { snapshots, sandboxes, history, db } = this.parts.node;
    if (spec.lineage) history.adopt({ ...spec, id: spec.lineage.parentId, startedAt: Date.now() }, rows);
    using _loan = await this.parts.sharing.loans.borrow(unstored);
    using _pin = snapshots.pin(stored.id);
    db.transaction(() => snapshots.put(unpackSnapshot(stored)));
    using snapshot = snapshots.hold(stored.id);
    return (await sandboxes.forkHere({ snapshot, spec, count, signal })).map((child) =>
      child.status === "fulfilled"
        ? { record: child.value }
        : { kind: kindOf(child.reason), message: messageOf(child.reason) },
    );
  }
}
