import { KeyedLock, withDeadline } from "../../base/async.ts";
import { kindOf, messageOf } from "../../base/errors.ts";
import { repeat } from "../../base/repeat.ts";
import type { SandboxRecord } from "../../db/schema.ts";
import { isForeign } from "../block/source.ts";
import type { Tagged } from "../catalog/templates.ts";
import { variantsIdsOf } from "../catalog/variant-tags.ts";
import { borrow } from "./borrow.ts";
import { Collector } from "./collect.ts";
import { Evictor } from "./evict.ts";
import { DAY_MS, Feed } from "./feed.ts";
import { Follower } from "./follow.ts";
import { Heartbeat } from "./heartbeat.ts";
import { Hosts, SILENT_MS } from "./hosts.ts";
import { Indexer } from "./indexer.ts";
import { Listing } from "./listing.ts";
import { LookUps } from "./look-up.ts";
import { Prefix, type TagObject, tagKey } from "./objects.ts";
import { Outbox } from "./outbox.ts";
import type { SyncParts } from "./parts.ts";
import { Puller } from "./pull.ts";
import { Pusher } from "./push.ts";
import { RecordedReads } from "./recorded-reads.ts";
import { measureSpace, type Space } from "./space.ts";

/** What is paused and resumed within this time is never uploaded. */
const POLL_MS = 1000;
const BEAT_MS = 10_000;
const PULL_MS = 30_000;
/** How long anything that has an alternative waits for the store. */
const PATIENCE_MS = 10_000;
/** In grace periods. */
const SWEEP_VARIANTS_EVERY = 12;
const EVICT_REST_MS = 20;
const TIDIED = "tidied the store at";

/** Whether something would outlive this host. */
export interface Durability {
  stored: boolean;
  /** Why the last upload failed. It is tried again. */
  storeError?: string;
}

/** Keeps the store in step with this host, and this host with the store, in the background. */
export class StoreSync implements AsyncDisposable {
  /** One exchange with the store at a time for each key. */
  readonly locks: KeyedLock = new KeyedLock();
  readonly pusher: Pusher;
  readonly puller: Puller;
  readonly lookUps: LookUps;
  readonly listing: Listing;
  readonly recordedReads: RecordedReads;
  private readonly parts: SyncParts;
  private readonly stopping = new AbortController();
  private readonly outbox: Outbox;
  private readonly heartbeat: Heartbeat;
  private readonly hosts: Hosts;
  private readonly feed: Feed;
  private readonly follower: Follower;
  private readonly indexer: Indexer;
  private readonly evictor: Evictor;
  private readonly collector: Collector;
  /** Nothing is written to, or concluded from, a store until it is known to be the right one. */
  private checked = false;

  constructor(
    given: Omit<SyncParts, "hostId" | "locks" | "signal">,
    private readonly graceMs: number,
  ) {
    const { hostId } = given.syncState;
    const parts = { ...given, hostId, locks: this.locks, signal: this.stopping.signal };
    this.parts = parts;
    this.pusher = new Pusher(parts);
    this.outbox = new Outbox(parts.syncState, this.pusher, parts.signal, parts.log);
    this.puller = new Puller(parts);
    this.recordedReads = new RecordedReads(parts);
    this.heartbeat = new Heartbeat(parts);
    this.hosts = new Hosts(parts);
    this.feed = new Feed(parts.objects, this.hosts);
    this.follower = new Follower(parts, this.feed, this.puller);
    this.indexer = new Indexer(parts, this.hosts);
    this.evictor = new Evictor(parts, this.indexer);
    const helpers = {
      puller: this.puller,
      indexer: this.indexer,
      evictor: this.evictor,
      isChecked: () => this.checked,
    };
    this.lookUps = new LookUps(parts.templates, helpers);
    this.listing = new Listing(parts, helpers);
    this.collector = new Collector(parts, this.hosts, this.feed, graceMs);
    this.pusher.on("replaced", (before) => void this.pruneVariants(before).catch(() => undefined));
  }

  /** A store that is down stops nothing but uploads. `onLost` gets each sandbox that another host has recovered. */
  async start(onLost?: (id: string) => Promise<void>): Promise<void> {
    const { syncState, templates, objects, log, signal } = this.parts;
    const onRecovery = async (): Promise<void> => {
      if (onLost) for (const id of await this.puller.lostSandboxes()) await onLost(id);
    };
    const follow = async (): Promise<void> => {
      await this.hosts.refresh();
      await this.follower.follow(onRecovery);
    };
    const first = async (): Promise<void> => {
      await this.join();
      await follow();
      await this.indexer.open();
    };
    await withDeadline(first(), PATIENCE_MS, `Reading ${objects.store.url}`).catch((error: unknown) => {
      if (!this.checked && kindOf(error) === "conflict") throw error;
      log.warn(`Going on without the store for now: ${messageOf(error)}`);
    });

    const every = (ms: number, what: string, work: () => unknown, always = false): void =>
      repeat(ms, what, log, signal, () => (this.checked || always) && work());
    this.sweep().catch((error: unknown) => log.warn(`Cannot sweep: ${messageOf(error)}`));
    const often = this.graceMs / 4;
    const isFirst = (): boolean => this.hosts.isFirst(Math.min(SILENT_MS, this.graceMs));
    every(POLL_MS, "start uploads", () => this.outbox.poll());
    every(Math.min(BEAT_MS, often), "reach the store", () => this.join(), true);
    every(Math.min(PULL_MS, often), "read the store's changes", follow);
    every(often, "free layers in the store", () => isFirst() && this.collector.collect());
    every(Math.min(BEAT_MS, often), "drop copies of stored templates", async () => {
      // Once no host of 0.1.0 is left. Any other host leaves this until someone asks for a list.
      const upgraded = syncState.feedsSince > 0 && this.hosts.unfedUntil < Date.now();
      if (upgraded && !this.indexer.isComplete) await this.indexer.catchUp();
      while (!signal.aborted && this.evictor.evict()) await Bun.sleep(EVICT_REST_MS);
    });
    every(SWEEP_VARIANTS_EVERY * this.graceMs, "remove the variants of builds that are gone", async () => {
      const before = Date.now() - this.graceMs;
      await follow();
      await templates.variants.sweep(before, signal);
    });
    every(this.graceMs, "tidy the store", async () => {
      // By the day, and not by this server's uptime, which may never be as long.
      const [now, last] = [Date.now(), Number(syncState.establish(TIDIED, `${Date.now()}`))];
      if (now - last < DAY_MS) return;
      if (isFirst()) {
        // Each host counts its own days, so the one that does this goes back further than its last.
        await this.collector.markStrays(last - 2 * DAY_MS, now - DAY_MS);
        await this.feed.trim(signal);
        await objects.store.tidy(new Date(now - DAY_MS));
      }
      syncState.record(TIDIED, `${now}`);
    });
  }

  /** See `LookUps.lookUp`. It never fails. */
  async lookUp(reference: string): Promise<void> {
    await this.lookUps.lookUp(reference);
  }

  /** As `lookUp`, for a caller's reference. Returns what `Templates.locate` then makes of it. */
  async locate(reference: string, project: string | undefined): Promise<string> {
    await this.lookUps.lookUpFor(reference, project);
    return this.parts.templates.locate(reference, project);
  }

  /** Without an answer from the store, the stack is simply made again. */
  async borrow(key: string, pins: DisposableStack): Promise<string[] | undefined> {
    if (!this.checked) return undefined;
    return withDeadline(borrow(this.parts, this.heartbeat, key, pins), PATIENCE_MS, "The store").catch(() => undefined);
  }

  wasSent(layerId: string): boolean {
    return this.parts.syncState.version(Prefix.layers + layerId) !== undefined;
  }

  /** This host no longer needs these layers. They leave its cache now, and the store if no other host needs them. */
  async release(ids: string[]): Promise<void> {
    const { db, syncState, blockExports } = this.parts;
    await blockExports.daemon.call("drop", { ids });
    db.transaction(() => {
      for (const id of ids.filter((each) => !isForeign(each))) {
        syncState.markChanged(Prefix.doomed + id);
        syncState.markSynced(Prefix.layers + id, undefined);
      }
    });
  }

  /** Resolves once the store has what this key stands for now. */
  async flush(key: string): Promise<void> {
    if (!this.checked) await this.join();
    await this.outbox.flush(key);
  }

  async storeHas(key: string): Promise<boolean> {
    return (await this.parts.objects.version(key)) !== undefined;
  }

  ofTag({ tag }: Tagged): Durability {
    return this.durability(tagKey(tag.templateId, tag.tag));
  }

  ofSandbox({ id, run }: SandboxRecord): Durability {
    return run ? { stored: false } : this.durability(Prefix.sandboxes + id);
  }

  /** With checkpoints: the time of a running sandbox's newest capture, once that is stored. */
  checkpointOf({ id, run, captured, snapshotId }: SandboxRecord): number | undefined {
    const { checkpoints, syncState, snapshots } = this.parts;
    if (!checkpoints || !run || !captured || !syncState.isStored(Prefix.sandboxes + id)) return undefined;
    using snapshot = snapshots.hold(snapshotId);
    return snapshot.createdAt;
  }

  async space(): Promise<Space & { pendingUploads: number; storeError?: string }> {
    const uploads = this.uploads();
    const whole = await this.listing.fetchAll();
    return { ...(await measureSpace(this.parts, whole)), ...uploads };
  }

  uploads(): { pendingUploads: number; storeError?: string } {
    return { pendingUploads: this.parts.syncState.pendingCount(), storeError: this.outbox.failure() };
  }

  /** What is cut short is taken up again by the next server. */
  async [Symbol.asyncDispose](): Promise<void> {
    this.stopping.abort(new Error("The server is stopping"));
    await withDeadline(this.outbox.idle(), POLL_MS, "Uploads").catch(() => undefined);
  }

  /** Frees what a crash left between the end of its last user and its own removal. */
  private async sweep(): Promise<void> {
    const { snapshots, layers, syncState, signal } = this.parts;
    await snapshots.sweep(signal);
    if (!signal.aborted) layers.collect(syncState.unlistedUploads());
  }

  /** Other hosts may have made variants of a build that this one has just replaced or deleted. */
  private async pruneVariants({ template, snapshot }: TagObject): Promise<void> {
    if (template.kind !== "template") return;
    for (const id of [template.id, ...variantsIdsOf(snapshot.id)]) await this.puller.pullTags(id);
    this.parts.templates.variants.prune([snapshot.id]);
  }

  private async join(): Promise<void> {
    if (!this.checked) await this.heartbeat.checkStore();
    await this.heartbeat.beat();
    this.checked = true;
  }

  private durability(key: string): Durability {
    const storeError = this.checked ? this.outbox.failure(key) : `${this.parts.objects.store.url} cannot be reached`;
    const stored = this.parts.syncState.isStored(key);
    return { stored, storeError: stored ? undefined : storeError };
  }
}
