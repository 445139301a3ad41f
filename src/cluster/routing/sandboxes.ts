/** Takes a request that names a sandbox to the node that has it. */
import { Semaphore } from "../../base/async.ts";
import { AenvError, kindOf } from "../../base/errors.ts";
import { isId } from "../../base/ids.ts";
import { canSee } from "../../db/project.ts";
import { Signature } from "../../http/envd/signature.ts";
import { unreachable } from "../../http/proxy/gateway.ts";
import type { Route } from "../../http/proxy/route.ts";
import { lostWith } from "../ownership.ts";
import { needOf } from "../parts.ts";
import type { Incoming } from "../peers.ts";
import { type Answer, type Call, type RoutingParts, serveOn } from "./parts.ts";

const SEARCH_MS = 5000;
const SEARCHES = 8;
const MAX_WAITING_SEARCHES = 1000;

export class SandboxRouter {
  private readonly searches = new Semaphore(SEARCHES);

  constructor(private readonly parts: RoutingParts) {}

  /** Commands, files and ports. */
  async traffic(incoming: Incoming, route: Route): Answer {
    const id = route.sandboxId ?? (await this.parts.gateway.find(incoming.request));
    try {
      const forwarded = incoming.hop !== undefined;
      const node = id ? await this.locate(id, forwarded) : !forwarded && (await this.search(incoming.request));
      using _ = id && node === this.parts.self ? this.parts.migrations.delay(id) : undefined;
      if (node && node !== this.parts.self) return await this.parts.peers.forward(node, incoming, "owner");
      return await this.parts.gateway.handle(incoming.request, incoming.client);
    } catch (error) {
      if (kindOf(error) === "not_found") return unreachable(error, route);
      throw error;
    }
  }

  /** A call about one sandbox. */
  async control(call: Call, action?: "resume" | "rollback"): Answer {
    const { id = "" } = call.params;
    const { self, migrations, owners, node } = this.parts;
    let owner: string;
    try {
      owner = await this.locate(id, call.hop !== undefined);
    } catch (error) {
      const seen = owners.mirror.entries.get(id);
      if (kindOf(error) !== "not_found" || call.request.method !== "DELETE" || !seen) throw error;
      // Nothing says whose it was.
      if (call.project) throw error;
      await migrations.forget(id, seen);
      return new Response(null, { status: 204 });
    }
    if (owner !== self) return serveOn(this.parts, owner, call, "owner");
    if (action === "resume" && this.resumesBetterElsewhere(id, call.project)) {
      await migrations.migrate(id).catch(() => undefined);
    }
    if (action === "rollback" && typeof call.fields.snapshotID === "string")
      await this.parts.names.catchUp(call.fields.snapshotID, call.project);
    const response = await call.serveHere();
    // It may have left while the call waited for its lock.
    const now = (response?.status === 404 && !node.records.find(id) && owners.mirror.get(id)?.node) || self;
    return now === self ? response : serveOn(this.parts, now, call, "owner");
  }

  /** A history is with its sandbox, and afterwards on the node where that was deleted. */
  async history(call: Call): Answer {
    if (call.hop?.scope === "here") return call.serveHere();
    const response = await this.control(call);
    if (call.hop || response?.status !== 404) return response;
    const ask = async (node: string): Answer => {
      const answer = await serveOn(this.parts, node, call, "here");
      return answer && [200, 409].includes(answer.status) ? answer : Promise.reject(await answer?.body?.cancel());
    };
    const others = this.parts.membership.ids("all").filter((id) => id !== this.parts.self);
    return Promise.any(others.map(ask)).catch(() => response);
  }

  /** This node, too, for a sandbox that does not exist. Only a map that has proved wrong makes it wait for etcd. */
  async locate(id: string, fresh: boolean): Promise<string> {
    const { self, migrations, owners, membership, ownership, node } = this.parts;
    if (membership.draining && node.records.find(id)?.dormant) await migrations.migrate(id).catch(() => undefined);
    while (migrations.underWay(id)) await migrations.underWay(id);
    if (node.records.find(id) || !isId(id) || owners.isReleased(id)) return self;
    const seen = (fresh ? undefined : owners.mirror.entries.get(id)) ?? (await owners.mirror.fetch(id));
    const owner = seen?.value.node ?? self;
    if (seen && owner === self) await ownership.receive(id);
    if (!seen || owner === self || membership.nodes.get(owner) || (await membership.nodes.fetch(owner))) return owner;
    if (fresh && !(await migrations.recover(id, seen))) throw lostWith(id, owner);
    if (fresh && owners.mirror.get(id)?.node === owner)
      throw new AenvError("unavailable", `The node ${owner} is away. Try again`);
    return this.locate(id, true);
  }

  /** Which node has the sandbox that only a token or a signature names. */
  private async search({ url, method, headers }: Request): Promise<string | undefined> {
    const { peers, membership, self } = this.parts;
    const token = headers.get("x-access-token");
    if (!token && !Signature.of({ url, method })) return undefined;
    if (this.searches.load > MAX_WAITING_SEARCHES)
      throw new AenvError("exhausted", "Too many requests name no sandbox");
    const ask = async (id: string): Promise<string> =>
      (await peers.call(id, "find", { url, method, token }, AbortSignal.timeout(SEARCH_MS))) ? id : Promise.reject();
    const others = membership.ids("all").filter((id) => id !== self);
    return this.searches.run(() => Promise.any(others.map(ask)).catch(() => undefined));
  }

  private resumesBetterElsewhere(id: string, project: string | undefined): boolean {
    const { node, membership, self } = this.parts;
    const record = node.records.find(id);
    if (!record || record.run || !canSee(project, record.settings.project)) return false;
    const need = needOf(node.snapshots.manifest(record.snapshotId), record.settings);
    return (
      !membership.placement.hasRoom(self, need) &&
      membership.ids().some((other) => membership.placement.hasRoom(other, need))
    );
  }
}
