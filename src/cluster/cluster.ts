/** Makes a server a node of a cluster. */

import type { Webhook } from "../activity/webhooks.ts";
import { withDeadline } from "../base/async.ts";
import { randomId, randomToken } from "../base/ids.ts";
import type { Logger } from "../base/log.ts";
import { repeat } from "../base/repeat.ts";
import type { Ledger } from "../capacity/quotas.ts";
import { LocalDirectory } from "../db/directory.ts";
import type { Project } from "../db/project.ts";
import { errorResponse } from "../http/api/errors.ts";
import type { ClusterApi } from "../http/api/rules.ts";
import type { Gateway, Handler } from "../http/proxy/gateway.ts";
import type { Access } from "../ops/keys/access.ts";
import { KeyRing } from "../ops/keys/key-ring.ts";
import { NamedKeys } from "../ops/keys/named-keys.ts";
import type { Drained } from "../sandbox/drain.ts";
import { Prefix } from "../storage/sync/objects.ts";
import { EtcdCoordinator } from "./coordinator.ts";
import { EtcdDirectory } from "./directory.ts";
import type { Etcd } from "./etcd/etcd.ts";
import { Feed } from "./etcd/feed.ts";
import { type Fence, removeFence } from "./fence.ts";
import { ClusterKeys } from "./keys.ts";
import { LayerSharing } from "./layers/sharing.ts";
import { type ClusterValue, Key } from "./layout.ts";
import { etcdLedger } from "./ledger.ts";
import { type Member, Membership, untilEtcdAnswers } from "./membership.ts";
import { Migrations } from "./migrations.ts";
import { Names } from "./names.ts";
import { Owners } from "./owners.ts";
import { Ownership } from "./ownership.ts";
import type { Connection, LocalNode } from "./parts.ts";
import { Peers } from "./peers.ts";
import { Router } from "./routing/router.ts";
import { CLUSTER_FACT } from "./standalone.ts";
import { VolumeHomes } from "./volumes.ts";

const UPKEEP_MS = 1000;
const LEAVE_MS = 3000;

type Report = Pick<Member, "describe" | "cachedLayers">;

export interface ClusterSettings {
  self: string;
  etcd: Etcd;
  fence: Fence;
  home: { runtime: string; runs: string };
  leaseSeconds: number;
  /** Of the authority that signed the other nodes' certificates. */
  ca?: string;
  /** For the cluster, if this node founds it. */
  apiKey: string;
  log: Logger;
}

/** A server's part in its cluster, once it has joined. */
export interface ClusterNode extends ClusterApi, AsyncDisposable {
  openAccess(serverKey: string): Access;
  /** Starts to take requests, and returns what takes them. */
  serve(gateway: Gateway, api: (request: Request) => Promise<Response>): Promise<Handler>;
}

/** A server's way into its cluster. Its core is built on the `coordinator`, and then joins. */
export class Cluster {
  readonly coordinator: EtcdCoordinator;
  readonly projects: EtcdDirectory<Project>;
  readonly webhooks: EtcdDirectory<Webhook>;
  readonly ledger: Ledger;
  private readonly connection: Connection;
  private readonly stopping = new AbortController();

  private constructor(
    private readonly settings: ClusterSettings,
    readonly shared: ClusterValue,
  ) {
    const { self, etcd, ca } = settings;
    const membership = new Membership({ ...settings, id: self, signal: this.stopping.signal });
    const [owners, peers] = [new Owners(etcd, membership), new Peers(membership, shared, ca)];
    this.connection = { self, etcd, membership, owners, peers };
    this.coordinator = new EtcdCoordinator(this.connection);
    this.projects = new EtcdDirectory(etcd, Key.projects);
    this.webhooks = new EtcdDirectory(etcd, Key.webhooks);
    this.ledger = etcdLedger(this.connection);
  }

  /** It waits for etcd. */
  static async connect(settings: ClusterSettings): Promise<Cluster> {
    const { etcd, apiKey, log } = settings;
    const founding = { id: randomId(), secret: randomToken(), apiKey };
    return new Cluster(settings, await untilEtcdAnswers(() => etcd.establish(Key.cluster, founding), log));
  }

  /** Comes before the server adopts any guest, which may be another node's by now. */
  async join(node: LocalNode, report: Report): Promise<ClusterNode> {
    const { connection, coordinator, shared, stopping, settings, projects, webhooks } = this;
    const { self, etcd, membership, owners } = connection;
    const { db, syncState, records, quotas, log } = node;
    const { signal } = stopping;
    const sharing = new LayerSharing({ ...connection, node, shared, ca: settings.ca, signal });
    const parts = { ...connection, node, sharing };
    coordinator.sharing = sharing;
    const [names, volumes, keys] = [new Names(parts), new VolumeHomes(parts), new ClusterKeys(etcd)];
    const ownership = new Ownership(parts, coordinator.starting, settings.home.runs);
    const migrations = new Migrations(parts, { ownership, names, volumes });
    const mirrors = [owners.mirror, names.mirror, volumes.mirror, keys.mirror, projects.mirror, webhooks.mirror];
    let router: Router | undefined;

    async function reconcile(): Promise<void> {
      // An etcd that has lost its data is a new cluster, which every node's sandboxes and keys join afresh.
      const { id, secret } = await etcd.establish(Key.cluster, { ...shared, id: randomId() });
      shared.secret = secret;
      const newcomer = syncState.fact(CLUSTER_FACT) !== id;
      await Promise.all([ownership.reconcile(newcomer), ...mirrors.slice(1).map((mirror) => mirror.load(true))]);
      quotas.forgetPublished();
      if (!newcomer) return;
      await projects.absorb(new LocalDirectory(db, "projects"));
      await webhooks.absorb(new LocalDirectory(db, "webhooks"));
      const own = new NamedKeys(db, new KeyRing(randomToken()));
      for (const key of own.all()) if (await keys.add(key)) await own.revoke(key.id);
      syncState.record(CLUSTER_FACT, id);
      await db.sync();
    }

    const feed = new Feed(etcd, [...mirrors, membership.nodes, membership.caches]);
    const describe: Report["describe"] = () => ({ ...report.describe(), ...sharing.report });
    await membership.join({ ...report, describe, reconcile, onReconnect: () => feed.rewatch() });
    await sharing.start();
    names.start();
    void feed.follow(signal);
    log.info(`Joined the cluster as the node ${self}, at ${report.describe().url}`);

    const every = (what: string, work: () => Promise<unknown>): void =>
      repeat(UPKEEP_MS, what, log, signal, () => membership.etcdIsDown || work());
    return {
      isDraining: () => membership.draining,
      refreshKeys: () => keys.refresh(),
      place: (placement, call) => (router as Router).place(placement, call),
      openAccess(serverKey: string): Access {
        const ring = new KeyRing(serverKey);
        keys.feed(ring);
        return { ring, keys };
      },
      async serve(gateway, api): Promise<Handler> {
        const serving = new Router({ ...parts, ownership, migrations, names, volumes, gateway });
        router = serving;
        owners.on("arrived", (id) => void ownership.receive(id).catch(() => undefined));
        every("take up sandboxes from other nodes", () => ownership.catchUp());
        every("take over a lost node's sandboxes", () => migrations.recoverAll());
        every("look after volumes", async () => volumes.tend());
        every("bring etcd up to date", () => Promise.all([names.announce(), owners.flush()]));
        every("let old names expire in etcd", () => names.retire());
        every("store the layers that other nodes use", () => sharing.loans.storeLent());
        every("publish projects' shares", () => quotas.publish("all"));
        await quotas.publish("all");
        await membership.become("ready");
        return (request, client) =>
          (sharing.answer(request) ?? serving.handle(request, client, api)).catch(errorResponse);
      },
      async drain(): Promise<Drained> {
        await membership.become("draining");
        const drained = await migrations.drain();
        // Its templates and snapshots must outlive it too.
        for (const { key } of syncState.pending(Prefix.tags)) await node.storeSync.flush(key);
        await sharing.loans.storeLent();
        return drained;
      },
      cancelDrain: () => membership.become("ready"),
      /** A node that has sandboxes keeps its lease, so that a restart costs none. */
      async [Symbol.asyncDispose](): Promise<void> {
        const leaving =
          records.count() === 0
            ? Promise.all([owners.flush(), volumes.releaseAll()]).then(() => membership.leave())
            : membership.become("stopped");
        await withDeadline(leaving, LEAVE_MS, "etcd").catch(() => undefined);
        stopping.abort();
        if (records.running().length === 0) removeFence(settings.home.runtime);
      },
    };
  }
}
