/** The server's part in sharing layers: it tells its storage daemon of the other nodes, and takes their daemons' calls. */
import { Agent, request as httpRequest } from "node:http";
import { AenvError } from "../../base/errors.ts";
import { repeat } from "../../base/repeat.ts";
import { exchange } from "../../http/proxy/http.ts";
import type { PeerView } from "../../storage/block/daemon/protocol.ts";
import { formatQuery, parseQuery } from "../../storage/block/remote/peer-reply.ts";
import { type Unstored, UnstoredNotes } from "../../storage/sync/unstored.ts";
import { LayerFilter } from "../layer-filter.ts";
import type { NodeValue } from "../layout.ts";
import type { Connection, LocalNode } from "../parts.ts";
import { LAYERS_PATH } from "./link.ts";
import { Loans } from "./loans.ts";
import { Tracker } from "./tracker.ts";

const UPKEEP_MS = 1000;
const CHECK_MS = 5000;
/** Beyond this, an asker is sent elsewhere at once. It is twice what a node's children in a tree can ask. */
const MAX_READS = 256;

export interface SharingParts extends Pick<Connection, "self" | "membership" | "peers"> {
  node: Pick<LocalNode, "db" | "layers" | "objects" | "storeSync" | "blockExports" | "log">;
  shared: { secret: string };
  ca?: string;
  signal: AbortSignal;
}

export class LayerSharing {
  readonly loans: Loans;
  private readonly tracker: Tracker;
  private readonly agent = new Agent({ keepAlive: true });
  private told: { view: string; answer: Promise<void> } | undefined;
  /** Where the daemon takes other nodes' reads. One of an earlier release has no such socket. */
  private socket: string | undefined;
  private reads = 0;

  constructor(private readonly parts: SharingParts) {
    const { self, signal, node } = parts;
    this.loans = new Loans({ ...node, self, signal, tellDaemon: () => this.tellDaemon() });
    this.tracker = new Tracker(
      (layer) => this.recentUsers(layer),
      (id) => this.shares(id),
    );
  }

  get report(): Pick<NodeValue, "sharesLayers"> {
    return { sharesLayers: this.socket !== undefined };
  }

  /** Whether a snapshot that is not stored can go between this node and that one. */
  sharesWith(id: string): boolean {
    return this.shares(id) && this.shares(this.parts.self);
  }

  /** Makes layers readable for a node, which gives the result to `Loans.borrow`. The caller must hold them meanwhile. */
  async sendTo(id: string, layers: string[]): Promise<Unstored> {
    if (this.sharesWith(id)) return this.loans.lend(layers);
    await this.parts.node.storeSync.pusher.storeLayers(layers);
    return {};
  }

  private shares(id: string): boolean {
    return isSharing(this.parts.membership.nodes.get(id));
  }

  /** Comes once this node knows the others, and before it starts any guest. */
  async start(): Promise<void> {
    const { membership, node, signal } = this.parts;
    const tell = (): void => void this.tellDaemon();
    membership.nodes.on("change", (_, now, before) => isSharing(now) !== isSharing(before) && tell());
    node.blockExports.daemon.on("replaced", () => {
      this.told = undefined;
      tell();
    });
    repeat(UPKEEP_MS, "tell the storage daemon of the other nodes", node.log, signal, () => this.tellDaemon());
    repeat(CHECK_MS, "look for other nodes' layers in the store", node.log, signal, () => this.loans.checkBorrowed());
    await this.tellDaemon();
  }

  /** Undefined for any other request. Layers never change, so a node that is cut off from etcd answers too. */
  answer(request: Request): Promise<Response> | undefined {
    return this.parts.peers.claims(request, "layers") ? this.serve(request) : undefined;
  }

  private async serve(request: Request): Promise<Response> {
    this.parts.peers.receive(request);
    const { pathname, searchParams } = new URL(request.url);
    const call = pathname.slice(LAYERS_PATH.length);
    if (call === "read") return this.read(formatQuery(parseQuery(searchParams)), request.signal);
    if (call !== "join" && call !== "made")
      throw new AenvError("unsupported", `This node is too old to know the call ${pathname}`);
    const [layer, node] = [searchParams.get("layer"), searchParams.get("node")];
    if (!layer || !node) throw new AenvError("invalid", `${pathname} needs a layer and a node`);
    return Response.json(this.tracker[call](layer, node) ?? {});
  }

  /** The daemon reads and checks the chunks. This only passes its answer on, at the asker's pace. */
  private async read(query: string, signal: AbortSignal): Promise<Response> {
    const { socket: socketPath, agent } = this;
    if (!socketPath) throw new AenvError("unavailable", "This node's storage daemon serves no other node");
    if (this.reads >= MAX_READS) throw new AenvError("unavailable", "This node is busy with other nodes' reads");
    this.reads++;
    try {
      const options = { socketPath, agent, method: "GET", path: `/?${query}`, headers: {} };
      return await exchange(httpRequest, options, null, signal);
    } catch (error) {
      throw new AenvError("unavailable", "This node's storage daemon does not answer", { cause: error });
    } finally {
      this.reads--;
    }
  }

  private recentUsers(layer: string): string[] {
    const holds = LayerFilter.shareOf([layer]);
    const users = [...this.parts.membership.filters].filter(([, filter]) => holds(filter) > 0).map(([id]) => id);
    // From a random place, so that no few nodes are asked for every popular layer.
    return [...users.splice(Math.floor(Math.random() * users.length)), ...users];
  }

  /** Sends the view, if it has changed. Says whether the daemon takes part. */
  private async tellDaemon(): Promise<boolean> {
    const { self, shared, ca, membership, node } = this.parts;
    const sharing = [...membership.nodes.entries].filter(([, { value }]) => isSharing(value));
    const nodes = Object.fromEntries(sharing.map(([id, { value }]) => [id, { url: value.url }]));
    const unstored = new UnstoredNotes(node.db, "borrowed").all();
    const view: PeerView = { self, secret: shared.secret, ca, nodes, unstored };
    const text = JSON.stringify(view);
    if (this.told?.view !== text) this.told = { view: text, answer: this.send(view) };
    await this.told.answer;
    return this.socket !== undefined;
  }

  private async send(view: PeerView): Promise<void> {
    this.socket = await this.parts.node.blockExports.daemon.call("peers", { view }).catch(() => undefined);
    // It is tried again, which costs a daemon that does not know the call nothing.
    if (!this.socket) this.told = undefined;
  }
}

function isSharing(node: NodeValue | undefined): boolean {
  return Boolean(node?.sharesLayers) && (node?.status === "ready" || node?.status === "draining");
}
