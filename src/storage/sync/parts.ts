import type { KeyedLock } from "../../base/async.ts";
import type { Logger } from "../../base/log.ts";
import type { Database } from "../../db/database.ts";
import type { SandboxRecord } from "../../db/schema.ts";
import type { BlockExports } from "../block/block-exports.ts";
import type { Layers } from "../catalog/layers.ts";
import type { Snapshots } from "../catalog/snapshots.ts";
import type { Templates } from "../catalog/templates.ts";
import type { Objects } from "./objects.ts";
import type { SyncState } from "./state.ts";

/** What everything in this folder works on. */
export interface SyncParts {
  db: Database;
  syncState: SyncState;
  objects: Objects;
  blockExports: BlockExports;
  layers: Layers;
  snapshots: Snapshots;
  templates: Templates;
  records: { find(id: string): SandboxRecord | undefined; running(): SandboxRecord[] };
  /** Throws while this host may have lost its sandboxes to others. */
  coordinator: { checkWritable(): void };
  /** A sandbox's history goes wherever its stored capture does. */
  histories?: { store(sandboxId: string): Promise<void>; unstore(sandboxId: string): Promise<void> };
  /** The projects whose stored bytes are limited. Each host holds all of their catalogs, to count them. */
  meteredProjects(): string[];
  hostId: string;
  /** Whether running sandboxes' captures are stored too. */
  checkpoints: boolean;
  /** One exchange with the store at a time for each key. */
  locks: KeyedLock;
  signal: AbortSignal;
  log: Logger;
}
