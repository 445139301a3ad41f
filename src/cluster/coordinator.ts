import { availableParallelism } from "node:os";
import { withDeadline } from "../base/async.ts";
import { AenvError, type ErrorKind, kindOf } from "../base/errors.ts";
import type { HistoryRow } from "../db/history.ts";
import { layersOf, type Manifest } from "../db/manifest.ts";
import type { SandboxRecord } from "../db/schema.ts";
import type { Claim, Coordinator, FlushedDisk, ForkOrder, ForkResults, SandboxSpec } from "../sandbox/coordinator.ts";
import { packSnapshot, type StoredSnapshot } from "../storage/sync/objects.ts";
import type { Unstored } from "../storage/sync/unstored.ts";
import type { Entry } from "./etcd/etcd.ts";
import type { LayerSharing } from "./layers/sharing.ts";
import { Key, type NameValue } from "./layout.ts";
import { storeKey } from "./names.ts";
import { type Connection, needOf } from "./parts.ts";
import { NotDelivered } from "./peers.ts";

/** Up to this many children start sooner beside their parent than on a node that must fetch its memory. */
const NARROW: number = Math.max(4, 2 * availableParallelism());
/** How long a node waits for the upload of a variant that it could also take itself. */
const UPLOAD_MS = 30_000;

/** One node's share of a fork, as it is sent. Nodes of every release read these names. */
export interface ForkMessage {
  snapshot: StoredSnapshot;
  heritage: SandboxSpec;
  count: number;
  history?: HistoryRow[];
  unstored?: Unstored;
}

export type ForkOutcome = { record: SandboxRecord } | { kind: ErrorKind; message: string };

/** The coordinator of a node in a cluster. It knows etcd and the other nodes, and nothing of its own server. */
export class EtcdCoordinator implements Coordinator {
  /** The sandboxes that are claimed, and have no record yet. */
  readonly starting = new Set<string>();
  /** Set when its server joins. */
  sharing?: Pick<LayerSharing, "sendTo">;

  constructor(private readonly parts: Connection) {}

  claim(id: string): Claim {
    this.starting.add(id);
    const granted = this.parts.owners.claim(id);
    const answered = granted.catch(() => undefined);
    return {
      granted,
      keep: () => void this.starting.delete(id),
      [Symbol.dispose]: () => {
        if (this.starting.delete(id)) void answered.then(() => this.release(id));
      },
    };
  }

  release(id: string): void {
    this.parts.owners.release(id);
  }

  placeForks(manifest: Manifest, { settings }: SandboxSpec, count: number): Map<string | undefined, number> {
    const { membership, self } = this.parts;
    const need = { ...needOf(manifest, settings), near: self };
    // Children that keep steps share their parent's captures.
    const stays = settings.keepSteps || (count <= NARROW && membership.placement.hasRoom(self, need, count));
    const nodes = Array.from({ length: count }, () => (stays ? self : membership.placement.choose(need)));
    const shares = Map.groupBy(nodes, (node) => (node === self ? undefined : node));
    return new Map(shares.entries().map(([node, { length }]) => [node, length]));
  }

  async forkOn(node: string, { snapshot, spec, count, history, signal }: ForkOrder): Promise<ForkResults | undefined> {
    const unstored = await this.sharing?.sendTo(node, layersOf(snapshot.manifest)).catch(() => undefined);
    if (!unstored) return undefined;
    const message: ForkMessage = { snapshot: packSnapshot(snapshot), heritage: spec, count, history, unstored };
    try {
      return (await this.parts.peers.call<ForkOutcome[]>(node, "fork", message, signal)).map((outcome) =>
        "record" in outcome
          ? { status: "fulfilled", value: outcome.record }
          : { status: "rejected", reason: new AenvError(outcome.kind, outcome.message) },
      );
    } catch (reason) {
      return reason instanceof NotDelivered ? undefined : Array(count).fill({ status: "rejected", reason });
    }
  }

  async diskElsewhere(
    id: string,
    step: number | undefined,
    project: string | undefined,
  ): Promise<FlushedDisk | undefined> {
    const { owners, peers, self } = this.parts;
    const node = (await owners.mirror.fetch(id))?.value.node ?? self;
    if (node === self) return undefined;
    return peers.call<FlushedDisk>(node, "disk", { id, step, project }).catch((error: unknown) => {
      if (kindOf(error) !== "not_found") throw error;
      return undefined;
    });
  }

  async awaitUploads(templateId: string): Promise<void> {
    const { etcd, membership, peers, self } = this.parts;
    const flush = async ({ key, value: { node } }: Entry<NameValue>): Promise<unknown> =>
      node !== self && peers.call(node, "flush", { key: storeKey(key) });
    if (membership.etcdIsDown) return;
    const work = etcd
      .list<NameValue>(`${Key.names}${templateId}/`)
      .then(({ entries }) => Promise.allSettled(entries.map(flush)));
    await withDeadline(work, UPLOAD_MS, "Uploads").catch(() => undefined);
  }

  checkWritable(): void {
    this.parts.membership.checkHeld();
  }
}
