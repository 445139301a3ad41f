import pRetry from "p-retry";
import { Semaphore } from "../base/async.ts";
import { AenvError, kindOf, messageOf } from "../base/errors.ts";
import type { Logger } from "../base/log.ts";
import { repeat } from "../base/repeat.ts";
import type { Condition, Etcd } from "./etcd/etcd.ts";
import { Mirror } from "./etcd/mirror.ts";
import { type Fence, fenceClock } from "./fence.ts";
import { LayerFilter } from "./layer-filter.ts";
import { type CacheValue, Key, type NodeValue } from "./layout.ts";
import { Placement } from "./placement.ts";
import { Reporter } from "./reporter.ts";

/** Guests are frozen after this share of the lease. The rest allows for slow clocks and a slow watchdog. */
const FENCE_SHARE = 0.8;
const RENEWALS = 10;
const REPORT_MS = 500;
const RETRY_MS = 1000;

export interface MembershipParts {
  id: string;
  etcd: Etcd;
  fence: Fence;
  leaseSeconds: number;
  log: Logger;
  signal: AbortSignal;
}

/** What a member reports of itself, and does when it joins. */
export interface Member {
  describe(): Omit<NodeValue, "status">;
  cachedLayers(): Iterable<string>;
  /** With a new lease, before frozen guests may run again: gives up what others took, and claims what etcd forgot. */
  reconcile(): Promise<void>;
  /** etcd did not answer, and now does. */
  onReconnect(): void;
}

/** This node's lease, and what it knows of the other nodes. */
export class Membership {
  readonly id: string;
  readonly nodes: Mirror<NodeValue>;
  readonly caches: Mirror<CacheValue>;
  /** `caches`, parsed. */
  readonly filters: Map<string, LayerFilter> = new Map();
  readonly placement = new Placement();
  status: NodeValue["status"] = "starting";
  /** etcd did not answer the last renewal, so nothing that can do without it should wait for it. */
  etcdIsDown = false;
  private readonly reporter = new Reporter();
  private readonly departures = new Map<string, AbortController>();
  private member: Member | undefined;
  private lease = "0";
  /** Of the last write to this node's key. With 0, etcd has proved not to have that write. */
  private reportedAt = 0;
  private reconciled = false;
  private joinedAt = 0;
  private readonly reporting = new Semaphore(1);

  constructor(private readonly parts: MembershipParts) {
    this.id = parts.id;
    this.nodes = new Mirror(parts.etcd, Key.nodes);
    this.caches = new Mirror(parts.etcd, Key.caches);
    this.caches.on("change", (id, cache) => {
      const filter = LayerFilter.parse(cache ?? "");
      this.placement.reportCache(id, filter);
      if (cache) this.filters.set(id, filter);
      else this.filters.delete(id);
    });
    this.nodes.on("change", (id, node, before) => {
      this.placement.report(id, node);
      if (node && !before) this.placement.reportCache(id, LayerFilter.parse(this.caches.get(id) ?? ""));
      if (node) return;
      this.departures.get(id)?.abort(new AenvError("unreachable", `The node ${id} was lost`));
      this.departures.delete(id);
    });
  }

  /** True for a write only while this node is a member. */
  get held(): Condition & { lease: string } {
    return { key: Key.nodes + this.id, lease: this.lease };
  }

  get cutOff(): boolean {
    return this.parts.fence.closed;
  }

  get draining(): boolean {
    return this.status === "draining";
  }

  checkHeld(): void {
    if (this.cutOff) throw new AenvError("unavailable", "This node is cut off from etcd, and its sandboxes are frozen");
  }

  /** Nodes that were cut off together come back one by one. For a lease's time, none concludes that another is lost. */
  get canDeclareLosses(): boolean {
    return !this.cutOff && fenceClock() - this.joinedAt > this.parts.leaseSeconds;
  }

  /** The nodes that take new work, or with `all` every one that answers. */
  ids(which: "ready" | "all" = "ready"): string[] {
    const wanted = which === "all" ? ["ready", "draining"] : ["ready"];
    return [...this.nodes.entries].filter(([, { value }]) => wanted.includes(value.status)).map(([id]) => id);
  }

  /** Aborts when that node's lease ends. */
  departure(id: string): AbortSignal {
    if (!this.departures.has(id)) this.departures.set(id, new AbortController());
    return (this.departures.get(id) as AbortController).signal;
  }

  /** Resolves once this node is a member. It stays one, or becomes one again, in the background. */
  async join(member: Member): Promise<void> {
    this.member = member;
    const { leaseSeconds, signal, log } = this.parts;
    await untilEtcdAnswers(() => this.renew(member), log);
    repeat((leaseSeconds * 1000) / RENEWALS, "renew this node's lease", log, signal, () => this.renew(member));
    repeat(REPORT_MS, "publish this node's capacity", log, signal, () => this.reporting.run(() => this.report()));
  }

  /** If etcd does not hear of it now, it does with the next report. */
  async become(status: NodeValue["status"]): Promise<void> {
    this.status = status;
    await this.reporting.run(() => this.report()).catch(() => undefined);
  }

  /** Publishes this node's state, if it has changed enough. */
  private async report(): Promise<void> {
    if (!this.member || this.cutOff || this.etcdIsDown || this.reportedAt === 0) return;
    const { etcd } = this.parts;
    const { describe, cachedLayers } = this.member;
    await this.reporter.publish(
      { node: { ...describe(), status: this.status }, cachedLayers },
      async (prefix, value) => {
        const key = prefix + this.id;
        // A restore of etcd keeps leases, so only this shows that it has gone back.
        const unchanged = { key: this.held.key, revision: this.reportedAt };
        const revision = await etcd.swap(key, value, [this.held, unchanged], this.lease);
        if (typeof value !== "object") return;
        this.reportedAt = revision ?? 0;
        if (revision) this.nodes.learn({ key, value, revision });
      },
    );
  }

  /** Others then take over whatever it owns, at once. */
  async leave(): Promise<void> {
    await this.parts.etcd.revoke(this.lease);
  }

  private async renew(member: Member): Promise<void> {
    const { etcd, fence, leaseSeconds, log } = this.parts;
    const began = fenceClock();
    try {
      if (this.reportedAt === 0 || !(await etcd.renew(this.lease)))
        await this.reporting.run(() => this.register(member));
      if (!this.reconciled) {
        await Promise.all([this.nodes.load(true), this.caches.load(true), member.reconcile()]);
        this.reconciled = true;
        this.joinedAt = fenceClock();
      }
    } catch (error) {
      this.etcdIsDown = true;
      throw error;
    }
    if (this.etcdIsDown) {
      log.info(`etcd answers again${fence.closed ? ". This node's guests were frozen, and now run" : ""}`);
      this.reporter.forget();
      member.onReconnect();
    }
    this.etcdIsDown = false;
    fence.openUntil(began + leaseSeconds * FENCE_SHARE);
  }

  /** From this write on, nobody can take this node's sandboxes. */
  private async register({ describe }: Member): Promise<void> {
    const { etcd, leaseSeconds } = this.parts;
    const node = { ...describe(), status: this.status };
    const { key, value: former, revision } = await etcd.get<NodeValue>(Key.nodes + this.id);
    if (former && former.url !== node.url)
      throw new AenvError("unavailable", `This home is still a node at ${former.url}, until that one's lease ends`);
    this.reconciled = false;
    const lease = await etcd.grant(leaseSeconds);
    const written = await etcd.swap(key, node, [{ key, revision: former ? revision : 0 }], lease);
    if (!written) throw new AenvError("unavailable", "This node's key in etcd changed meanwhile");
    [this.lease, this.reportedAt] = [lease, written];
    this.reporter.forget();
  }
}

/** Repeats `work` for as long as etcd is unavailable. */
export function untilEtcdAnswers<T>(work: () => Promise<T>, log: Logger): Promise<T> {
  return pRetry(work, {
    retries: Number.POSITIVE_INFINITY,
    factor: 1,
    minTimeout: RETRY_MS,
    shouldRetry: ({ error, attemptNumber }) => {
      if (kindOf(error) === "unavailable" && attemptNumber === 1) log.warn(`Waiting: ${messageOf(error)}`);
      return kindOf(error) === "unavailable";
    },
  });
}
