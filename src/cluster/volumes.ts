import { allFinished, KeyedLock, Semaphore, SingleFlight } from "../base/async.ts";
import { AenvError, explain, messageOf } from "../base/errors.ts";
import { randomId } from "../base/ids.ts";
import { DEFAULT_TAG } from "../storage/catalog/names.ts";
import { Prefix, tagKey } from "../storage/sync/objects.ts";
import type { HomeNote } from "../volume/home-notes.ts";
import type { Homes } from "../volume/homes.ts";
import type { VolumeMounts } from "../volume/mounts.ts";
import { templateOf } from "../volume/volumes.ts";
import type { Change } from "./etcd/etcd.ts";
import { type HomeValue, Key, type NameValue } from "./layout.ts";
import type { ClusterParts } from "./parts.ts";
import { demote, homelessSaves, reviewHomes } from "./volume-return.ts";
import { VolumeRole } from "./volume-role.ts";

/** How long a volume keeps its home after its last use. */
const IDLE_MS = 10_000;
const SWEEP_MS = 60_000;
const AT_ONCE = 8;
const ATTEMPTS = 50;
const RETRY_MS = 100;

/** Why this node cannot have a volume: it has this writer, or it is in use on this node. */
export type Refusal = { writer: string; node?: string } | { writer?: undefined; node: string };

/** What one node asks of a volume's home. */
export interface ReleaseOrder {
  id: string;
  onlyIfIdle?: boolean;
}

interface Held {
  home: HomeValue;
  usedAt: number;
  /** Calls under way. */
  users: number;
}

/**
 * Gives each volume that is in use one home, which alone changes it: its writer's node, or else the node that last wanted
 * to. A home is taken by a compare-and-swap, and only from a node that has stored the volume and let go, or that is lost.
 */
export class VolumeHomes implements Homes {
  readonly role: VolumeRole;
  readonly mirror: VolumeRole["mirror"];
  private readonly mounts: VolumeMounts;
  private held = new Map<string, Held>();
  private readonly locks = new KeyedLock();
  /** By sandbox. */
  private readonly claiming = new Map<string, Promise<unknown>>();
  private readonly tidying = new SingleFlight<void>();
  private announced = false;
  private failing = false;
  private sweptAt = Date.now();

  constructor(
    private readonly parts: ClusterParts<
      | "mounts"
      | "sandboxes"
      | "records"
      | "supervisor"
      | "takeover"
      | "events"
      | "syncState"
      | "storeSync"
      | "db"
      | "log"
    >,
  ) {
    this.role = new VolumeRole(parts);
    this.mirror = this.role.mirror;
    this.mounts = parts.node.mounts;
    this.mounts.volumes.homes = this;
  }

  isHere(id: string): boolean {
    return this.held.has(id) && !this.parts.membership.cutOff;
  }

  /** In one order, so that of two sandboxes which want the same volumes, one gets them all. */
  async claim(ids: string[], sandboxId: string): Promise<string[]> {
    const refused: string[] = [];
    const work = (async (): Promise<void> => {
      for (const id of ids.toSorted()) {
        if (await this.take(id, sandboxId)) refused.push(id);
        else if (!this.mounts.volumes.find(id)) await this.pull(id);
      }
    })();
    this.claiming.set(sandboxId, work);
    await work.finally(() => this.claiming.delete(sandboxId));
    return refused;
  }

  /** For a change through the API. Unless it is refused, the volume stays here until the result is disposed, or is mounted. */
  async use(id: string): Promise<Refusal | Disposable> {
    const refusal = await this.take(id, undefined);
    const held = this.held.get(id);
    if (refusal || !held) return refusal ?? this.use(id);
    held.users++;
    return { [Symbol.dispose]: () => void Object.assign(held, { users: held.users - 1, usedAt: Date.now() }) };
  }

  /** The living node that has the volume's writer, or else its home. */
  async locate(id: string): Promise<string | undefined> {
    const { etcd, owners, self } = this.parts;
    const held = this.held.get(id)?.home;
    if (this.writerHere(id) || (held && !held.writer)) return self;
    const home = held ?? (await etcd.get<HomeValue>(Key.volumes + id)).value;
    const owner =
      home?.writer && (held ? owners.mirror.get(home.writer) : (await owners.mirror.fetch(home.writer))?.value);
    const node = owner ? owner.node : home?.node;
    return node && (await this.isMember(node)) ? node : undefined;
  }

  async lookUp(id: string): Promise<void> {
    const { peers, self } = this.parts;
    const home = await this.locate(id);
    if (home === self && this.held.has(id) && this.mounts.volumes.find(id)) return;
    // A restored etcd may lack the home.
    const node = home ?? (await this.mounts.volumes.notes.read(id))?.node;
    if (node && node !== self && (await this.canAsk(node))) await peers.call(node, "storeVolume", { id });
    await this.pull(id);
  }

  /** Resolves once the store has what this node has saved of a volume. */
  async store(id: string): Promise<void> {
    for (const key of this.mounts.volumes.unstored(id)) await this.parts.node.storeSync.flush(key);
  }

  /** Stores the volume and stops being its home, unless its writer is here. Then it returns that. */
  async release({ id, onlyIfIdle }: ReleaseOrder): Promise<string | undefined> {
    const { etcd, membership, self } = this.parts;
    const writer = await this.locks.run(id, async () => {
      const here = this.writerHere(id);
      if (here || (onlyIfIdle && !this.isIdle(id))) return here;
      membership.checkHeld();
      this.held.delete(id);
      await this.store(id);
      await this.mounts.volumes.notes.remove(id);
      const seen = await etcd.get<HomeValue>(Key.volumes + id);
      // For a writer that has moved, the key keeps the volume until its new node takes it.
      if (seen.value?.node === self && !(await this.livingWriter(seen.value)))
        await etcd.swap(seen.key, undefined, [seen, membership.held]);
      return undefined;
    });
    await this.claiming.get(writer ?? "")?.catch(() => undefined);
    return writer;
  }

  /** Of all volumes that have no writer here. It gives calls that are under way a while to end. */
  async releaseAll(): Promise<void> {
    const end = Date.now() + IDLE_MS;
    await forEach(this.withoutWriter(), async (id) => {
      while (this.held.get(id)?.users && Date.now() < end) await Bun.sleep(RETRY_MS);
      await this.release({ id });
    });
  }

  async reconcile(): Promise<void> {
    const held = new Map<string, Held>();
    [this.held, this.announced] = [held, false];
    const agreed = await reviewHomes(this.parts).catch((error: unknown) => {
      throw new AenvError("unavailable", `Cannot tell which volumes are still this node's: ${messageOf(error)}`);
    });
    // After a restore of etcd this node goes on serving, and may have let go of one meanwhile.
    const own = this.mounts.volumes.notes.own();
    for (const [id, home] of agreed) {
      if (own.get(id) === home.term && !held.has(id) && !this.locks.isHeld(id))
        held.set(id, { home, usedAt: Date.now(), users: 0 });
    }
    if (this.unclaimed().length === 0 && homelessSaves(this.parts).length === 0) await this.announce();
  }

  /** Starts the upkeep, unless it is under way. Of several failures in a row it logs the first. */
  tend(): void {
    const report = (error: unknown): void => {
      if (!this.failing) this.parts.node.log.warn(`Cannot look after the homes of volumes: ${messageOf(error)}`);
      this.failing = true;
    };
    this.upkeep().then(() => {
      this.failing = false;
    }, report);
  }

  /** Registers the writers that etcd does not know, and lets go of what nobody uses. */
  private upkeep(): Promise<void> {
    return this.tidying.run("", async () => {
      if (this.parts.membership.cutOff) return;
      const idle = this.withoutWriter().filter((id) => this.isIdle(id));
      const releases = forEach(idle, (id) => this.release({ id, onlyIfIdle: true }));
      await allFinished([this.register(), releases, this.role.keepFilled()]);
      if (Date.now() - this.sweptAt < SWEEP_MS || !this.role.isHere) return;
      this.sweptAt = Date.now();
      await this.sweep();
    });
  }

  /** For a sandbox that is here already. It keeps only a copy of a volume that has another writer. */
  private async confirm(id: string, sandboxId: string): Promise<void> {
    if (await this.take(id, sandboxId)) demote(this.parts.node, sandboxId, id);
  }

  /** Removes the keys that no node looks after: those of lost nodes, and those that a restore of etcd brought back. */
  async sweep(): Promise<void> {
    const { etcd, membership, owners, peers, self } = this.parts;
    const { entries } = await etcd.list<HomeValue>(Key.volumes);
    const doubtful = entries.filter(
      ({ value }) => owners.mirror.get(value.writer ?? "")?.node !== value.node || !membership.nodes.get(value.node),
    );
    await forEach(doubtful, async (seen) => {
      const order = { id: seen.key.slice(Key.volumes.length), onlyIfIdle: true };
      const { node } = seen.value;
      if (node === self) await this.release(order);
      else if (await this.canAsk(node)) await peers.call(node, "releaseVolume", order);
      else if (membership.canDeclareLosses && !(await this.livingWriter(seen.value)))
        await etcd.swap(seen.key, undefined, [seen, membership.held]);
    });
  }

  private async register(): Promise<void> {
    const { storeSync } = this.parts.node;
    await forEach(this.unclaimed(), ([id, sandboxId]) => this.confirm(id, sandboxId));
    if (this.announced) return;
    await forEach(homelessSaves(this.parts), (key) => storeSync.flush(key));
    await this.announce();
  }

  private async announce(): Promise<void> {
    await this.role.announce();
    this.announced = true;
  }

  private unclaimed(): [volumeId: string, sandboxId: string][] {
    return this.mounts.writers.all().filter(([id, sandboxId]) => this.held.get(id)?.home.writer !== sandboxId);
  }

  private withoutWriter(): string[] {
    const written = new Map(this.mounts.writers.all());
    return [...this.mounts.volumes.notes.own().keys()].filter((id) => !written.has(id) && !this.writerHere(id));
  }

  /** One that is not stored yet stays in use here, however long the store is down. */
  private isIdle(id: string): boolean {
    const held = this.held.get(id);
    const isUnused = !held || (held.users === 0 && Date.now() - held.usedAt > IDLE_MS);
    return isUnused && this.mounts.volumes.unstored(id).length === 0;
  }

  /** One that is starting has its lock, and no row yet. */
  private writerHere(id: string): string | undefined {
    const { writer } = this.held.get(id)?.home ?? {};
    const isHere = writer && (this.mounts.writers.has(id, writer) || this.parts.node.supervisor.isChanging(writer));
    return isHere ? writer : this.mounts.writerOf(id);
  }

  /** Without a `writer`, it leaves a volume with a home that lives. */
  private async take(id: string, writer: string | undefined): Promise<Refusal | undefined> {
    for (let attempt = 0; attempt < ATTEMPTS; attempt++) {
      const outcome = await this.tryToTake(id, writer).catch((error: unknown) => {
        throw explain(`Cannot get the volume ${id}`, error);
      });
      if (outcome === "taken") return undefined;
      // A writer that moves is on its former node a moment longer.
      if (outcome === "changed" || (writer && outcome.writer === writer)) await Bun.sleep(attempt && RETRY_MS);
      else return outcome;
    }
    throw new AenvError("unavailable", `The volume ${id} keeps changing its node. Try again`);
  }

  private async tryToTake(id: string, writer: string | undefined): Promise<Refusal | "taken" | "changed"> {
    const { etcd, membership, peers, node, self } = this.parts;
    const [held, here] = [this.held.get(id), this.writerHere(id)];
    if (held && (held.home.writer === writer || (!writer && here))) return "taken";
    if (writer && here && here !== writer && (held?.home.writer === here || !this.mounts.writers.has(id, writer))) {
      await this.claiming.get(here)?.catch(() => undefined);
      return { writer: here, node: self };
    }
    let seen = await etcd.get<HomeValue>(Key.volumes + id);
    const named = seen.value?.node;
    if (!writer && !here && named && named !== self && !seen.value?.writer && (await this.canAsk(named)))
      return { node: named };
    const stays = held !== undefined && held.home.term === seen.value?.term;
    const note = stays ? { node: self, term: held.home.term } : await this.mounts.volumes.notes.read(id);
    const lost: string[] = [];
    for (const other of new Set([named, note?.node])) {
      if (!other || other === self) continue;
      if (await this.canAsk(other)) {
        const kept = await peers.call<string | undefined>(other, "releaseVolume", { id });
        if (kept) return { writer: kept, node: other };
      } else if (!membership.nodes.get(other)) {
        if (!membership.canDeclareLosses) throw new AenvError("unavailable", `its node ${other} is away. Try again`);
        lost.push(other);
      }
    }
    if (named && named !== self) {
      const now = await etcd.get<HomeValue>(seen.key);
      if (now.value && now.revision !== seen.revision) return "changed";
      seen = now;
    }
    // If the store bears out a writer that is here, any other in etcd is from before a restore.
    const isBorneOut = here !== undefined && note?.node === self;
    const refusal = !isBorneOut && seen.value?.writer !== (writer ?? here) && (await this.livingWriter(seen.value));
    if (refusal) return refusal;
    if (!here && !stays) await this.role.checkNoOldWriters((sandboxId) => node.records.find(sandboxId) !== undefined);
    return this.locks.run(id, async () =>
      this.writerHere(id) === here && this.held.get(id) === held
        ? this.moveIn(id, { writer: writer ?? here, seen, note, lost, stays })
        : "changed",
    );
  }

  /** Under the volume's lock, once every former home has let go or is `lost`. */
  private async moveIn(
    id: string,
    found: { writer?: string; seen: Change<HomeValue>; note?: HomeNote; lost: string[]; stays: boolean },
  ): Promise<"taken" | "changed"> {
    const { etcd, membership, node, self } = this.parts;
    const { volumes } = this.mounts;
    const { writer, seen, note, lost, stays } = found;
    const all = this.held;
    const users = all.get(id) ?? { users: 0 };
    const term = note?.node === self ? note.term : randomId();
    const home: HomeValue = { node: self, writer, term, replaces: term === note?.term ? undefined : note?.term };
    const conditions = [membership.held, ...lost.map((other) => ({ key: Key.nodes + other, revision: 0 }))];
    const unchanged = { key: seen.key, revision: seen.value ? seen.revision : 0 };
    if (!(await etcd.swap(seen.key, home, [unchanged, ...conditions]))) return "changed";
    if (!stays) {
      all.delete(id);
      const before = volumes.find(id)?.snapshotId;
      await this.pull(id);
      const hasMissedSaves = before !== undefined && before !== volumes.find(id)?.snapshotId;
      if (lost.length > 0) {
        volumes.beginEpoch(id);
        await this.store(id);
      }
      await volumes.dropFormerTags(id);
      membership.checkHeld();
      await volumes.notes.write(id, { node: self, term });
      await node.db.sync();
      // It would undo the saves that it has missed. One that is paused mounts the volume afresh.
      if (writer && node.records.find(writer)?.run && hasMissedSaves) {
        demote(node, writer, id);
        home.writer = undefined;
      }
    }
    all.set(id, Object.assign(users, { home, usedAt: Date.now() }));
    return "taken";
  }

  /** A writer that some node has, or that will come back from the store. */
  private async livingWriter({ writer }: Partial<HomeValue> = {}): Promise<Refusal | undefined> {
    const { owners, membership, node, self } = this.parts;
    const owner = writer && !owners.isReleased(writer) ? (await owners.mirror.fetch(writer))?.value : undefined;
    if (!writer || !owner) return undefined;
    if (owner.node === self) return owner.from && !node.records.find(writer) ? { writer, node: self } : undefined;
    if (await this.isMember(owner.node)) return { writer, node: owner.node };
    return !membership.canDeclareLosses || (await node.takeover.stored(writer)) ? { writer } : undefined;
  }

  private async pull(id: string): Promise<void> {
    const { etcd, membership, peers, node, self } = this.parts;
    const key = tagKey(templateOf(id), DEFAULT_TAG);
    // A node of 0.1.0 does not store a volume before it gives up the role.
    const name = this.role.anyOld ? await etcd.get<NameValue>(Key.names + key.slice(Prefix.tags.length)) : undefined;
    const maker = name?.value?.node;
    if (maker && maker !== self && membership.nodes.get(maker) && this.role.isOld(maker))
      await peers.call(maker, "flush", { key });
    await node.storeSync.puller.pullTags(templateOf(id));
  }

  private async isMember(node: string): Promise<boolean> {
    const { nodes } = this.parts.membership;
    return Boolean(nodes.get(node) ?? (await nodes.fetch(node)));
  }

  /** A node that was downgraded to 0.1.0 knows nothing of the homes that it had. */
  private async canAsk(node: string): Promise<boolean> {
    return (await this.isMember(node)) && this.parts.membership.nodes.get(node)?.createOptions === true;
  }
}

async function forEach<Item>(items: Item[], work: (item: Item) => Promise<unknown>): Promise<void> {
  const limit = new Semaphore(AT_ONCE);
  await allFinished(items.map((item) => limit.run(() => work(item))));
}
