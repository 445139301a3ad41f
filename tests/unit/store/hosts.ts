/** Hosts with real databases on one real folder store. The wrapper around the store is a stand-in that counts, and injects faults. */
import { expect } from "bun:test";
import { mkdtempSync, rmSync } from "node:fs";
import { join } from "node:path";
import { KeyedLock } from "../../../src/base/async.ts";
import { SandboxRecords } from "../../../src/sandbox/records.ts";
import { openStore } from "../../../src/storage/store/open.ts";
import { Collector } from "../../../src/storage/sync/collect.ts";
import { Evictor } from "../../../src/storage/sync/evict.ts";
import { Feed } from "../../../src/storage/sync/feed.ts";
import { Follower } from "../../../src/storage/sync/follow.ts";
import { Heartbeat } from "../../../src/storage/sync/heartbeat.ts";
import { Hosts } from "../../../src/storage/sync/hosts.ts";
import { Indexer } from "../../../src/storage/sync/indexer.ts";
import { Listing } from "../../../src/storage/sync/listing.ts";
import { LookUps } from "../../../src/storage/sync/look-up.ts";
import { Objects } from "../../../src/storage/sync/objects.ts";
import { Puller } from "../../../src/storage/sync/pull.ts";
import { Pusher } from "../../../src/storage/sync/push.ts";
import { SyncState } from "../../../src/storage/sync/state.ts";
import { scratchCatalog } from "../catalog.ts";

class WatchedObjects extends Objects {
  requests = [];
  /** Of the write or deletion after so many more. */
  fault;
  spared = 0;
  write = (key, value) => this.attempt(`PUT ${key}`, () => super.write(key, value));
  delete = (key) => this.attempt(`DELETE ${key}`, () => super.delete(key));
  read = (key) => this.requests.push(`GET ${key}`) && super.read(key);
  list = (prefix, after) => this.requests.push(`LIST ${prefix}`) && super.list(prefix, after);

  async attempt(line, request) {
    this.requests.push(line);
    const fault = this.spared-- > 0 ? undefined : this.fault;
    if (fault !== "request lost") await request();
    if (fault) throw new Error(fault);
  }
}

async function openHost(folder, catalog, { held, tagsPerRound }) {
  const syncState = new SyncState(catalog.db);
  const { hostId } = syncState;
  const objects = new WatchedObjects(await openStore(folder, {}, { writer: hostId }));
  const coordinator = { checkWritable() {}, release() {} };
  const records = new SandboxRecords(catalog.db, catalog.snapshots, coordinator);
  const { signal } = new AbortController();
  const own = { syncState, hostId, objects, records, coordinator, signal, locks: new KeyedLock() };
  const metered = [];
  const parts = { ...catalog, ...own, meteredProjects: () => metered };
  const [pusher, puller, hosts, heartbeat] = [Pusher, Puller, Hosts, Heartbeat].map((Part) => new Part(parts));
  const [feed, indexer] = [new Feed(objects, hosts), new Indexer(parts, hosts)];
  const helpers = { puller, indexer, evictor: new Evictor(parts, indexer, held), isChecked: () => true };
  const follower = new Follower(parts, feed, puller);
  const host = {
    ...parts,
    ...helpers,
    metered,
    heartbeat,
    feed,
    listing: new Listing(parts, helpers),
    lookUps: new LookUps(parts.templates, helpers),
    // Every mark is due at once.
    collector: new Collector(parts, hosts, feed, -1000, tagsPerRound),
    async push(fault = undefined, spared = 0) {
      Object.assign(objects, { fault, spared });
      const expected = (error) => expect(error.message).toBe(fault);
      await Promise.all(syncState.pending().map(({ key }) => pusher.push(key).catch(expected)));
      objects.fault = undefined;
    },
    async pull() {
      await hosts.refresh();
      await follower.follow(async () => {});
    },
    /** The requests that `work` makes. */
    async requestsOf(work) {
      objects.requests = [];
      await work();
      return objects.requests;
    },
  };
  await heartbeat.beat();
  await host.pull();
  await indexer.open();
  return host;
}

/** `join` adds another host. */
export async function openHosts(count, options = {}) {
  // In memory, where an fsync takes no time.
  const folder = mkdtempSync(join("/dev/shm", "sync"));
  const owned = new AsyncDisposableStack();
  owned.defer(() => rmSync(folder, { recursive: true }));
  const hosts = [];
  const add = async () => hosts[hosts.push(await openHost(folder, owned.use(scratchCatalog()), options)) - 1];
  while (hosts.length < count) await add();
  return Object.assign(owned, { hosts, join: add, objects: new Objects(await openStore(folder, {})) });
}

/** Everything on every page. */
export async function listed(host, kind, filter = {}, limit = undefined) {
  const items = [];
  let nextToken;
  do {
    const page = await host.listing.page(kind, filter, { limit, nextToken });
    expect(page.complete).toBe(true);
    items.push(...page.items.map(({ template }) => template));
    nextToken = page.nextToken;
  } while (nextToken);
  return items;
}
