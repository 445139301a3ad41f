import { withDeadline } from "../base/async.ts";
import { AenvError, messageOf } from "../base/errors.ts";
import { Prefix } from "../storage/sync/objects.ts";
import { findVmms } from "../vm/vmm/find.ts";
import { isOutdated } from "./owners.ts";
import type { ClusterParts } from "./parts.ts";

const STORE_MS = 3000;

/** Keeps this node's sandboxes and etcd's list of them in agreement. */
export class Ownership {
  private readonly waking = new Map<string, Promise<void>>();

  constructor(
    private readonly parts: ClusterParts<
      | "records"
      | "supervisor"
      | "lifecycle"
      | "sandboxes"
      | "mounts"
      | "takeover"
      | "events"
      | "storeSync"
      | "syncState"
    >,
    private readonly starting: ReadonlySet<string>,
    private readonly runs: string,
  ) {}

  /** With a new lease, while guests are still frozen. A `newcomer` to the cluster has only sandboxes of its own. */
  async reconcile(newcomer: boolean): Promise<void> {
    const { owners, node, self } = this.parts;
    // A restored etcd may have forgotten that this node was lost.
    const look = withDeadline(node.storeSync.puller.lostSandboxes(), STORE_MS, "The store").catch(() => []);
    const [taken] = await Promise.all([look, owners.mirror.load(true)]);
    for (const id of taken) {
      const later = await this.laterOwner(id, 1).catch(() => undefined);
      if (later) await this.discard(id, `belongs to the node ${later} now`);
    }
    for (const id of node.records.ids()) {
      const [owner, record] = [owners.mirror.get(id), node.records.find(id)];
      if (!owner && newcomer) await owners.claim(id);
      else if (owner?.node !== self || (record && isOutdated(owner, record))) await this.settle(id);
    }
    await node.mounts.volumes.homes.reconcile();
  }

  /** Takes up the sandboxes that were given to this node, gives up those that it lacks, and claims those that etcd lacks. */
  async catchUp(): Promise<void> {
    const { owners, node, self } = this.parts;
    if ((owners.all.get(self)?.size ?? 0) === node.records.count()) return;
    const here = new Set(node.records.ids());
    for (const id of [...(owners.all.get(self) ?? [])]) if (!here.has(id)) await this.receive(id);
    for (const id of here) if (!owners.mirror.get(id)) await this.settle(id);
  }

  /** Takes a sandbox from the store, if it is this node's and not here yet. Every caller waits until it runs again. */
  async receive(id: string): Promise<void> {
    const { owners, node, self } = this.parts;
    if (this.starting.has(id)) return;
    await node.supervisor.withLock(id, async () => {
      if (node.records.find(id) || owners.isReleased(id)) return;
      const seen = await owners.mirror.fetch(id);
      if (seen?.value.node !== self) return;
      const owner = seen.value;
      const object = await node.takeover.stored(id);
      if (object && object.host !== self && isOutdated(owner, object.record))
        return void (await owners.correct(seen, object.host, object.record));
      const record = object && owner.from && (await node.takeover.receive(object, owner.from, owner.moves));
      if (!record) return void (await owners.change(id, seen, undefined));
      if (record.dormant) node.lifecycle.track(record);
      const { recovered } = record.settings;
      node.events.announce(id, `came from the node ${owner.from}`);
      if (recovered && recovered.fromNode === owner.from)
        node.events.announce(
          id,
          `lost all that it did there after ${new Date(recovered.capturedAt).toISOString()}`,
          "warn",
        );
      // After a failure, its resume or the upkeep of volumes does this.
      await node.mounts.gather(record).catch(() => undefined);
      if (record.dormant && owner.wake) this.waking.set(id, this.wake(id));
    });
    await this.waking.get(id);
  }

  /**
   * Removes this node's copy of a sandbox, and leaves the store's alone. It takes no lock, since a call that is stuck on
   * the frozen guest may hold that. Such a call fails when the VMM ends.
   */
  async discard(id: string, why: string): Promise<void> {
    const { supervisor, records, takeover, events } = this.parts.node;
    const run = records.find(id)?.run;
    await takeover.abandon(id);
    events.announce(id, why);
    // At start-up it has not been adopted.
    const pid = run && !supervisor.running.has(id) ? findVmms(this.runs).get(run.id) : undefined;
    if (pid) process.kill(pid, "SIGKILL");
    await supervisor.release(id, `The sandbox ${why}`);
  }

  /** Makes etcd and this node agree on a sandbox that is here. It goes only on evidence that it was moved or deleted. */
  private async settle(id: string): Promise<void> {
    const { owners, node, self } = this.parts;
    const seen = await owners.mirror.fetch(id);
    const record = node.records.find(id);
    if (!record || this.starting.has(id)) return;
    if (seen && !isOutdated(seen.value, record)) {
      if (seen.value.node !== self) await this.discard(id, `belongs to the node ${seen.value.node} now`);
      return;
    }
    // One that was restored from a backup may have a note of its deletion, and no count in etcd.
    if (seen?.value.node !== self) {
      if (await owners.wasDeleted(id)) return this.discard(id, "was deleted on another node");
      // A node of 0.1.0 does not count a move.
      const later = await this.laterOwner(id, 0);
      if (later) return this.discard(id, `belongs to the node ${later} now`);
    }
    if ((await owners.correct(seen, self, record))?.node !== self)
      throw new AenvError("unavailable", `The owner of the sandbox ${id} changed in etcd meanwhile`);
    node.events.announce(id, "was registered again, since etcd had lost track of it", "warn");
  }

  /** The host that the store names, if it is at least so many `moves` ahead. A late write of an earlier owner's is not. */
  private async laterOwner(id: string, moves: number): Promise<string | undefined> {
    const { node, self } = this.parts;
    const object = node.syncState.version(Prefix.sandboxes + id) ? await node.takeover.stored(id) : undefined;
    const record = node.records.find(id);
    if (!object || !record || object.host === self) return undefined;
    return (object.record.settings.moves ?? 0) - (record.settings.moves ?? 0) >= moves ? object.host : undefined;
  }

  private async wake(id: string): Promise<void> {
    const { sandboxes, events } = this.parts.node;
    await sandboxes
      .wake(id)
      .catch((error: unknown) => events.announce(id, `stays paused: ${messageOf(error)}`, "warn"));
    this.waking.delete(id);
  }
}

export function lostWith(id: string, node: string): AenvError {
  const why = `it was lost with its node ${node}, and has no stored capture. It is back only if that node returns with it`;
  return new AenvError("not_found", `The sandbox was not found: ${why} (${id})`);
}
