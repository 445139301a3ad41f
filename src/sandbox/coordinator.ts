import type { HistoryRow, Lineage } from "../db/history.ts";
import type { Manifest, Snapshot } from "../db/manifest.ts";
import type { Parent } from "../db/sandbox.ts";
import type { SandboxRecord } from "../db/schema.ts";

/** What a new sandbox is to be, apart from its snapshot. */
export type SandboxSpec = Pick<SandboxRecord, "templateId" | "alias" | "settings"> & {
  parent?: Parent;
  lineage?: Lineage;
};

export interface ForkOrder {
  snapshot: Snapshot;
  spec: SandboxSpec;
  count: number;
  /** For another node: the rows that the children's history begins with. */
  history?: HistoryRow[];
  signal?: AbortSignal;
}

/** A root disk with all of its guest's files written out. */
export interface FlushedDisk {
  layers: string[];
  bytes: number;
}

export type ForkResults = PromiseSettledResult<SandboxRecord>[];

/** Insert the record once the claim is `granted`, and then `keep` it. Disposing gives up one that was not kept. */
export interface Claim extends Disposable {
  granted: Promise<void>;
  keep(): void;
}

/** All that the core asks of other hosts. src/cluster has the implementation on etcd. */
export interface Coordinator {
  /** Makes this host the one owner of a sandbox. */
  claim(id: string): Claim;
  /** The sandbox is no longer here. */
  release(id: string): void;
  /** How many of a fork's children each node should start. This host is `undefined`. */
  placeForks(manifest: Manifest, spec: SandboxSpec, count: number): Map<string | undefined, number>;
  /** Undefined if the node was not reached, and so started none. */
  forkOn(node: string, order: ForkOrder): Promise<ForkResults | undefined>;
  /** The disk of a sandbox or one of its steps, if another host has that sandbox. Its layers are in the store for a while. */
  diskElsewhere(id: string, step: number | undefined, project: string | undefined): Promise<FlushedDisk | undefined>;
  /** Resolves once other hosts have stored what they have of a template, or take too long. It never fails. */
  awaitUploads(templateId: string): Promise<void>;
  /** Throws while other hosts may have taken this one's sandboxes, so that it must not write to the store. */
  checkWritable(): void;
}

export const SINGLE_HOST: Coordinator = {
  claim: () => ({ granted: Promise.resolve(), keep(): void {}, [Symbol.dispose](): void {} }),
  release(): void {},
  placeForks: (_manifest, _spec, count) => new Map([[undefined, count]]),
  forkOn: async () => undefined,
  diskElsewhere: async () => undefined,
  async awaitUploads(): Promise<void> {},
  checkWritable(): void {},
};
