import { allFinished, Semaphore, SingleFlight } from "../base/async.ts";
import { AenvError, messageOf } from "../base/errors.ts";
import { layersOf } from "../db/manifest.ts";
import type { SandboxRecord } from "../db/schema.ts";
import type { Drained } from "../sandbox/drain.ts";
import type { StepCapture } from "../sandbox/steps.ts";
import { Prefix, packSnapshot, type SandboxObject } from "../storage/sync/objects.ts";
import type { Entry } from "./etcd/etcd.ts";
import { Key, type OwnerValue } from "./layout.ts";
import { untilEtcdAnswers } from "./membership.ts";
import type { Names } from "./names.ts";
import { isOutdated, nextMove } from "./owners.ts";
import type { Ownership } from "./ownership.ts";
import { type ClusterParts, needOf } from "./parts.ts";
import { byAffinity, type Need } from "./placement.ts";
import type { VolumeHomes } from "./volumes.ts";

const AT_ONCE = 4;
/** How long a move waits for a sandbox's commands and streams to end. */
const QUIET_MS = 10_000;
const QUIET_LOOKS = 10;
const LOOK_MS = 10;
const DRAIN_ROUNDS = 5;
/** After this long, a lost sandbox is forgotten, and its node drops it should it return. */
const LOST_MS = 7 * 86_400_000;

/** Gives sandboxes to other nodes: this node's own, and those of nodes that were lost. They travel through the store. */
export class Migrations {
  private readonly moving = new Map<string, Promise<unknown>>();
  /** How many requests for each sandbox have no answer yet. */
  private readonly serving = new Map<string, number>();
  private readonly recoveries = new SingleFlight<boolean>();
  /** When each lost node's sandbox was found to have nothing in the store, by the revision of its key. */
  private readonly unrecoverable = new Map<number, number>();

  constructor(
    private readonly parts: ClusterParts<
      | "records"
      | "supervisor"
      | "lifecycle"
      | "sandboxes"
      | "takeover"
      | "snapshots"
      | "storeSync"
      | "admission"
      | "steps"
      | "log"
    >,
    private readonly helpers: { ownership: Ownership; names: Names; volumes: VolumeHomes },
  ) {
    // A node may return with more than it had stored, and be lost again.
    parts.membership.nodes.on("change", (_id, now, before) => now && !before && this.unrecoverable.clear());
  }

  /** Requests for a sandbox wait for this. */
  underWay(id: string): Promise<unknown> | undefined {
    return this.moving.get(id);
  }

  /** A move waits until the result is disposed. */
  delay(id: string): Disposable {
    const add = (change: number): void => {
      const count = (this.serving.get(id) ?? 0) + change;
      if (count > 0) this.serving.set(id, count);
      else this.serving.delete(id);
    };
    add(1);
    return { [Symbol.dispose]: () => add(-1) };
  }

  /** Moves a sandbox, running or not. If no other node can take it, it stays as it is. */
  async migrate(id: string): Promise<void> {
    while (this.moving.has(id)) await this.moving.get(id);
    using pins = new DisposableStack();
    const steps: StepCapture[] = [];
    const move = this.move(id, steps, pins).finally(() => this.moving.delete(id));
    this.moving.set(
      id,
      move.catch(() => undefined),
    );
    const target = await move;
    // It would take the sandbox up by itself. This way the caller knows when it has.
    if (!target) return;
    await this.parts.peers.call(target, "receive", { id });
    await this.handOver(id, steps, target).catch((error: unknown) =>
      this.parts.node.log.warn(
        { sandbox: id },
        `Not all captures of its steps went with the sandbox: ${messageOf(error)}`,
      ),
    );
  }

  /** Moves every sandbox away, and pauses those that cannot go. The node must be out of placement already. */
  async drain(): Promise<Drained> {
    const { records, supervisor, sandboxes } = this.parts.node;
    const { volumes } = this.helpers;
    const drained: Drained = new Map();
    await Promise.allSettled([volumes.role.keepFilled(), volumes.releaseAll()]);
    const limit = new Semaphore(AT_ONCE);
    const one = async (id: string): Promise<void> => {
      drained.set(id, await this.migrate(id).catch((error: unknown) => error));
      if (supervisor.running.has(id)) await sandboxes.makeDormant(id, "its node was drained");
      if (supervisor.running.has(id))
        drained.set(id, drained.get(id) ?? new AenvError("internal", "It could not be paused"));
    };
    // Starts that were under way add to them.
    for (let round = 0; round < DRAIN_ROUNDS; round++) {
      (await this.parts.node.admission.close())[Symbol.dispose]();
      const rest = records.ids().filter((id) => !drained.has(id));
      if (rest.length === 0) break;
      await Promise.all(rest.map((id) => limit.run(() => one(id))));
    }
    await volumes.releaseAll();
    return drained;
  }

  /** Gives a lost node's sandbox to a living one. False if the store has nothing to bring it back from. */
  recover(id: string, seen: Entry<OwnerValue>): Promise<boolean> {
    const { membership, owners, node } = this.parts;
    return this.recoveries.run(id, async () => {
      if (this.unrecoverable.has(seen.revision)) return false;
      const from = seen.value.node;
      if (!membership.canDeclareLosses) throw new AenvError("unavailable", `The node ${from} is away. Try again`);
      const object = await node.takeover.stored(id);
      if (!object) {
        this.unrecoverable.set(seen.revision, Date.now());
        return false;
      }
      if (isOutdated(seen.value, object.record)) {
        await owners.correct(seen, object.host, object.record);
        return true;
      }
      const { record, snapshot } = object;
      // A writer that no node can run goes to any, where it can be deleted. Else it would hold its volumes for good.
      const target =
        (await this.targetFor(record, needOf(snapshot.manifest, record.settings))) ??
        (writtenBy(record).length > 0 ? membership.placement.choose({}) : undefined);
      if (!target)
        throw new AenvError("unavailable", `The node ${from} was lost, and no other can run its sandbox ${id}`);
      const gone = { key: Key.nodes + from, revision: 0 };
      const moves = nextMove(seen.value, object.record);
      await owners.change(id, seen, { node: target, from, moves, wake: wasAwake(object, seen.value) }, [gone]);
      return true;
    });
  }

  /** Does this node's share of the recoveries. */
  async recoverAll(): Promise<void> {
    const { membership, owners, self } = this.parts;
    if (!membership.canDeclareLosses) return;
    const ready = membership.ids();
    const orphans = [...owners.all].filter(([node]) => !membership.nodes.get(node)).flatMap(([, ids]) => [...ids]);
    const limit = new Semaphore(AT_ONCE);
    const one = async (id: string): Promise<void> => {
      const seen = owners.mirror.entries.get(id);
      if (!seen || membership.nodes.get(seen.value.node) || (await this.recover(id, seen))) return;
      if (Date.now() - (this.unrecoverable.get(seen.revision) ?? 0) > LOST_MS) await this.forget(id, seen);
    };
    if (orphans.length === 0) this.unrecoverable.clear();
    const share = orphans.filter((id) => byAffinity(ready, id)[0] === self);
    await allFinished(share.map((id) => limit.run(() => one(id))));
  }

  /** Deletes a sandbox that was lost. */
  async forget(id: string, seen: Entry<OwnerValue>): Promise<void> {
    await this.parts.owners.delete(id, seen, [{ key: Key.nodes + seen.value.node, revision: 0 }]);
  }

  /** The newest first, as those are the likeliest to be wanted. */
  private async handOver(id: string, steps: StepCapture[], target: string): Promise<void> {
    const { node, peers } = this.parts;
    for (const capture of steps.toReversed()) {
      using snapshot = node.snapshots.hold(capture.snapshotId);
      await node.storeSync.pusher.storeLayers(layersOf(snapshot.manifest));
      await peers.call(target, "step", { id, capture, snapshot: packSnapshot(snapshot) });
    }
  }

  /** Adds to `steps` the captures that the sandbox had here, which stay until `pins` is disposed. */
  private async move(id: string, steps: StepCapture[], pins: DisposableStack): Promise<string | undefined> {
    const { node, owners, self, membership } = this.parts;
    const { supervisor, records, snapshots, lifecycle, storeSync, log } = node;
    const found = records.find(id);
    const target =
      found &&
      (await this.targetFor(found, {
        ...needOf(snapshots.manifest(found.snapshotId), found.settings),
        avoid: new Set([self]),
      }));
    if (!target || target === self) return undefined;
    if (membership.etcdIsDown)
      throw new AenvError("unavailable", `etcd cannot be reached, so the sandbox ${id} stays here`);
    await this.untilQuiet(id);
    return supervisor.withLock(id, async () => {
      const record = records.find(id);
      if (!record) return undefined;
      if (record.run) await lifecycle.sleep(record, "it moves to another node");
      const volumes = writtenBy(record).map((volumeId) => this.helpers.volumes.store(volumeId));
      await Promise.all([storeSync.flush(Prefix.sandboxes + id), ...volumes, this.helpers.names.announce()]).catch(
        (error: unknown) => {
          throw new AenvError("unavailable", `Cannot store the sandbox ${id}, so it stays here: ${messageOf(error)}`);
        },
      );
      // A write that got no answer may still take effect, so the sandbox keeps its lock until one is known.
      const seen = await untilEtcdAnswers(() => owners.mirror.fetch(id), log);
      const next = { node: target, from: self, moves: seen && nextMove(seen.value, record), wake: record.run !== null };
      const now =
        seen?.value.node === self ? await untilEtcdAnswers(() => owners.change(id, seen, next), log) : seen?.value;
      if (now?.node === self) throw new AenvError("unavailable", "This node has lost its lease");
      if (!now || isOutdated(now, record))
        throw new AenvError("unavailable", `etcd has lost track of the sandbox ${id}, so it stays here. Try again`);
      steps.push(...node.steps.of(id));
      for (const { snapshotId } of steps) pins.use(snapshots.pin(snapshotId));
      await this.helpers.ownership.discard(id, `moved to the node ${now.node}`);
      return now.node;
    });
  }

  /** One call may use the agent several times over, so a single look is not enough. */
  private async untilQuiet(id: string): Promise<void> {
    const { running } = this.parts.node.supervisor;
    const end = Date.now() + QUIET_MS;
    for (let looks = 0; looks < QUIET_LOOKS && running.has(id) && Date.now() < end; await Bun.sleep(LOOK_MS))
      looks = this.serving.has(id) || running.get(id)?.agent.inUse ? 0 : looks + 1;
  }

  private async targetFor(record: SandboxRecord, need: Need): Promise<string | undefined> {
    const holder = writtenBy(record).length > 0 ? await this.helpers.volumes.role.holder() : undefined;
    return holder ?? this.parts.membership.placement.choose(need);
  }
}

function writtenBy({ settings: { volumeMounts = [] } }: SandboxRecord): string[] {
  return volumeMounts.filter(({ access }) => access === "write").map(({ volumeId }) => volumeId);
}

/** One that was lost in the middle of a move is as its last owner left it. */
function wasAwake({ resumed, host }: SandboxObject, owner: OwnerValue): boolean {
  return resumed || (host !== owner.node && owner.wake === true);
}
