import { LRUCache } from "lru-cache";
import { SingleFlight, withDeadline } from "../base/async.ts";
import { AenvError } from "../base/errors.ts";
import { isCatalogName, meanings, splitName } from "../storage/catalog/names.ts";
import { idsOf, type Template } from "../storage/catalog/templates.ts";
import { Prefix, parseTagKey, tagKey, tagsPrefix } from "../storage/sync/objects.ts";
import { BORROWED } from "../storage/sync/state.ts";
import type { Entry } from "./etcd/etcd.ts";
import { Mirror } from "./etcd/mirror.ts";
import { borrowTag, type TagLoanParts } from "./layers/tag-loans.ts";
import { Key, type NameValue } from "./layout.ts";
import type { ClusterParts } from "./parts.ts";

/** How long a list waits for other nodes' uploads. */
const LIST_MS = 10_000;
const REMEMBERED = 10_000;
/** A name stays in etcd for this long after its last change. By then every node has read it in the store's feed. */
const RECENT_SECONDS = 600;
/** The names of this long a time share a lease. */
const LEASE_MS = 60_000;
const RETIRE_STEP = 50;

/** A tag's key in the store is its key in etcd, under another prefix. */
export const storeKey = (key: string): string => Prefix.tags + key.slice(Key.names.length);
const templateOf = (name: string): string => parseTagKey(Prefix.tags + name).templateId;
const nameOf = (key: string): string => key.slice(Prefix.tags.length);

/** Of a tag that was deleted, it has no `stamp`. Nodes of 0.1.0 delete the key instead, and write none under a lease. */
type Name = Omit<NameValue, "stamp"> & { stamp?: string; leased?: true; stored?: true };

/** What this node lacks of one template. */
export interface Lag {
  /** A node that has it, and has not stored it yet. */
  holder?: string;
  catchUp(): Promise<void>;
  /** Enough to start it, without a wait for its upload. */
  borrow(): Promise<void>;
}

/**
 * The recent changes to the names of templates, snapshots and volumes. A name is in etcd before its making is
 * acknowledged, and its content follows through the store. A node that meets a name it lacks has the maker finish that
 * upload, and then reads it. A create takes it from the maker instead.
 */
export class Names {
  readonly mirror: Mirror<Name>;
  /** The store's keys whose state here etcd may not have. */
  private readonly unannounced = new Set<string>();
  private readonly changedHere: () => string[];
  private readonly announcing = new SingleFlight<void>();
  private readonly borrowing = new SingleFlight<boolean>();
  /** Names that other nodes have changed, and that a list would miss: this node has an older one, or the store has none. */
  private readonly changed = new Map<string, Template["kind"]>();
  /** Changes that were followed already. If their content is still not here, it was lost with its maker. */
  private readonly followed = new LRUCache<string, true>({ max: REMEMBERED });
  /** What the tags were that this node has replaced or deleted in the store, until etcd has heard of that. */
  private readonly replaced = new Map<string, Name["kind"]>();
  private lease?: { id: Promise<string>; until: number };
  private retireAt = 0;

  constructor(private readonly parts: ClusterParts<"templates" | "syncState"> & TagLoanParts) {
    const { pusher } = parts.node.storeSync;
    this.mirror = new Mirror(parts.etcd, Key.names);
    this.changedHere = parts.node.syncState.follow(Prefix.tags);
    pusher.on("replaced", ({ template, tag }) => this.replaced.set(tagKey(template.id, tag), template.kind));
    pusher.on("stored", (key) => {
      if (key.startsWith(Prefix.tags)) this.unannounced.add(key);
    });
    this.mirror.on("reset", () => {
      this.lease = undefined;
    });
  }

  /** After the mirror's first load. */
  start(): void {
    const { node, self } = this.parts;
    const note = (name: string, now?: Name, before?: Name): void => {
      // This node's own change will replace that one in the store.
      if (node.syncState.pendingChange(Prefix.tags + name)) this.unannounced.add(Prefix.tags + name);
      const { kind } = now ?? before ?? {};
      const matters = node.templates.row(templateOf(name)) || (now && !now.stored);
      if (kind && kind !== "variant" && now?.node !== self && matters) this.changed.set(name, kind);
      else this.changed.delete(name);
    };
    this.mirror.on("change", note);
    for (const [name, { value }] of this.mirror.entries) if (value.leased) note(name, value);
  }

  /** Tells etcd of every tag that has changed here. */
  async announce(): Promise<void> {
    for (const key of this.changedHere()) this.unannounced.add(key);
    for (const key of this.unannounced) {
      if (this.differs(key)) continue;
      this.unannounced.delete(key);
      this.replaced.delete(key);
    }
    await Promise.all([...this.unannounced].map((key) => this.announcing.run(key, () => this.write(key))));
  }

  /** Lets some of the names that nodes of 0.1.0 wrote expire, once none of those nodes is left. */
  async retire(): Promise<void> {
    const { etcd, membership, self } = this.parts;
    if (Date.now() < this.retireAt || this.hasOldNodes() || membership.ids("all").some((id) => id < self)) return;
    const lasting = this.mirror.entries.values().filter(({ value }) => !value.leased);
    const some = [...lasting.take(RETIRE_STEP)];
    if (some.length === 0) {
      this.retireAt = Date.now() + LEASE_MS;
      return;
    }
    const lease = await this.currentLease();
    const writes = some.map(({ key, value }) => ({ key, value: { ...value, leased: true, stored: true }, lease }));
    await etcd.transact(
      writes,
      some.map(({ key, revision }) => ({ key, revision })),
    );
  }

  /** Undefined if this node has what etcd and the store say of the template, by its name or ID. */
  async lag(reference: string): Promise<Lag | undefined> {
    const { templates, storeSync } = this.parts.node;
    const { name } = splitName(reference);
    if (!isCatalogName(name)) return undefined;
    const known = templates.find(name)?.id;
    const lag = (await Promise.all((known ? [known] : idsOf(name)).map((id) => this.lagOf(id)))).find(Boolean);
    // Had it been made since the last look, etcd would have said so.
    if (!lag) await storeSync.lookUps.lookUp(name, { trustAbsence: true });
    return lag;
  }

  /** On all that a caller of this project may mean by a reference. */
  async catchUp(reference: string, project?: string): Promise<void> {
    await Promise.all(meanings(reference, project).map(async (each) => (await this.lag(each))?.catchUp()));
  }

  /** Whether some node has lately announced this tag, stored or not. */
  hasTag(templateId: string, tag: string): boolean {
    return this.mirror.get(nameOf(tagKey(templateId, tag)))?.stamp !== undefined;
  }

  /** For a list, which goes ahead without whatever is late. */
  async catchUpAll(kind: Template["kind"]): Promise<void> {
    const due = [...this.changed].filter(([, each]) => each === kind).map(([name]) => name);
    const follow = async ([id, names]: [string, string[]]): Promise<void> => {
      for (const name of names) this.changed.delete(name);
      await (await this.lagOf(id))?.catchUp().catch(() => names.map((name) => this.changed.set(name, kind)));
    };
    const work = Promise.all([...Map.groupBy(due, templateOf)].map(follow));
    await withDeadline(work, LIST_MS, "Uploads").catch(() => undefined);
  }

  private hasOldNodes(): boolean {
    return this.parts.membership.nodes.entries.values().some(({ value }) => !value.createOptions);
  }

  private async lagOf(templateId: string): Promise<Lag | undefined> {
    const { etcd, membership, node, self, peers } = this.parts;
    const listed = membership.etcdIsDown
      ? undefined
      : await etcd.list<Name>(`${Key.names}${templateId}/`).catch(() => undefined);
    if (!listed) return undefined;
    const isNews = ({ key, value, revision }: Entry<Name>): boolean =>
      value.stamp !== this.valueOf(storeKey(key))?.stamp &&
      !node.syncState.pendingChange(storeKey(key)) &&
      !this.followed.has(`${key} ${revision} ${value.stamp}`);
    const versions = node.syncState.versions(tagsPrefix(templateId));
    const borrowed = new Set(versions.keys().filter((key) => versions.get(key) === BORROWED));
    const news = listed.entries.filter((entry) => isNews(entry) || borrowed.has(storeKey(entry.key)));
    const named = new Set(listed.entries.map(({ key }) => storeKey(key)));
    // A node of 0.1.0 may have deleted these.
    const stored = this.hasOldNodes() ? [...versions.keys()] : [];
    const unnamed = stored.filter((key) => !named.has(key) && !node.syncState.pendingChange(key));
    if (news.length === 0 && unnamed.length === 0 && borrowed.size === 0) return undefined;
    const unstored = news.filter(
      ({ value }) => !value.stored && value.node !== self && membership.nodes.get(value.node),
    );
    const catchUp = async (): Promise<void> => {
      const flush = ({ key, value }: Entry<Name>): Promise<unknown> =>
        peers.call(value.node, "flush", { key: storeKey(key) });
      const flushed = await Promise.allSettled(unstored.map(flush));
      await node.storeSync.puller.pullTags(templateId);
      // An upload that failed matters only if its tag is still missing.
      for (const [index, result] of flushed.entries()) {
        if (result.status === "rejected" && isNews(unstored[index] as Entry<Name>)) throw result.reason;
      }
      for (const { key, revision, value } of news.filter(isNews))
        this.followed.set(`${key} ${revision} ${value.stamp}`, true);
      // Those that the store still has were not deleted, but have expired, or were made before this cluster was.
      for (const key of unnamed)
        if (this.valueOf(key)) await etcd.establish(Key.names + nameOf(key), this.valueOf(key));
    };
    const borrow = async (): Promise<void> => {
      const take = ({ key, value }: Entry<Name>): Promise<boolean> =>
        this.borrowing.run(`${key} ${value.stamp}`, () => borrowTag(this.parts, value.node, storeKey(key)));
      if (unstored.length === 0 || unstored.length < news.length || unnamed.length > 0) return catchUp();
      // Its other tags.
      if (!node.templates.row(templateId)) await node.storeSync.lookUp(templateId);
      const taken = await Promise.all(unstored.filter(isNews).map((entry) => take(entry).catch(() => false)));
      if (taken.includes(false)) await catchUp();
    };
    return { holder: unstored[0]?.value.node, catchUp, borrow };
  }

  private valueOf(key: string): Name | undefined {
    const { storeSync, syncState } = this.parts.node;
    const tagged = storeSync.pusher.tagOf(key);
    if (!tagged || tagged.builtIn) return undefined;
    const { template, tag } = tagged;
    const stored = syncState.isStored(key) || undefined;
    return { stamp: `${tag.snapshotId} ${template.public}`, kind: template.kind, node: this.parts.self, stored };
  }

  private differs(key: string): boolean {
    const { syncState, storeSync } = this.parts.node;
    const [own, announced] = [this.valueOf(key), this.mirror.get(nameOf(key))];
    if (own)
      return own.stamp !== announced?.stamp || (own.stored !== announced?.stored && announced?.node === own.node);
    if (this.replaced.has(key) || (announced?.stamp && announced.node === this.parts.self)) return true;
    // The built-in template, which each node makes for itself, deletes nothing but the one whose place it takes.
    const deletes = !storeSync.pusher.tagOf(key) || syncState.version(key) !== undefined;
    return deletes && syncState.pendingChange(key) !== undefined;
  }

  private currentLease(): Promise<string> {
    if (!this.lease || Date.now() > this.lease.until) {
      const id = this.parts.etcd.grant(RECENT_SECONDS + LEASE_MS / 1000);
      this.lease = { id, until: Date.now() + LEASE_MS };
    }
    return this.lease.id;
  }

  private async write(key: string): Promise<void> {
    const { etcd, membership, node, self } = this.parts;
    // The store hears of a deletion first, so that whoever hears of it from etcd finds it there.
    if (!this.valueOf(key)) await node.storeSync.flush(key);
    const name = Key.names + nameOf(key);
    const kind = this.replaced.get(key) ?? this.mirror.get(nameOf(key))?.kind;
    const own = this.valueOf(key) ?? (kind && { kind, node: self, stored: true as const });
    this.replaced.delete(key);
    if (!own) return;
    const value: Name = { ...own, leased: true };
    try {
      const revision = await etcd.swap(name, value, [membership.held], await this.currentLease());
      if (!revision) throw new AenvError("unavailable", "This node has lost its lease");
      this.mirror.learn({ key: name, value, revision });
    } catch (error) {
      this.lease = undefined;
      this.replaced.set(key, value.kind);
      throw error;
    }
  }
}
