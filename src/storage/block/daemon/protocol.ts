/** What the server asks of the storage daemon, as lines of JSON on a Unix socket. */

import type { ErrorKind } from "../../../base/errors.ts";
import type { Merge } from "../merge.ts";

/** A daemon outlives the server that started it, so a newer server must be able to tell what it speaks. */
export const DAEMON_PROTOCOL = 3;

export interface ExportRequest {
  /** Of the file in the mount. */
  name: string;
  /** Lowest first. They must be durable, since only one worker can read a layer that is not. */
  layers: readonly string[];
  size: number;
  /** A `memory` and a `patch` are read-only. A `disk` is a guest's, and may be a link to a block device. */
  kind: "memory" | "patch" | "disk" | "file";
  /** Of a patch: how many of the lowest layers it is laid over. */
  baseDepth?: number;
}

export interface SealRequest {
  name: string;
  /** Whether the caller has written out what the host caches of the disk's block device. */
  flushed?: boolean;
}

/** Each server sends its own, since the daemon may be older than it. */
export interface DaemonSettings {
  store: string;
  cacheBytes: number;
  mirrors: { registry: string; mirror: string }[];
  blockExport: "auto" | "ublk" | "fuse";
  /** The variables that say how to reach the store and registries. */
  env: Record<string, string>;
}

/** What the daemon must know to read layers from the other nodes of its cluster. */
export interface PeerView {
  self: string;
  secret: string;
  ca?: string;
  /** Those that share layers now, this one among them. */
  nodes: Record<string, { url: string }>;
  /** By layer, the node that made it and has not stored it yet. */
  unstored: Record<string, string>;
}

/** Since the daemon started. */
export interface Traffic {
  fetchedBytes: { store: number; registry: number; peer: number };
  /** To other nodes. */
  servedBytes: number;
  peerFailures: number;
}

/** By layer, ranges of its file in whole chunks of the cache. The store keeps these. */
export type Reads = Record<string, [start: number, end: number][]>;

export interface CacheUsage {
  bytes: number;
  limit: number;
  /** From the store, registries and other nodes since the daemon started, before decompression. */
  fetchedBytes: number;
}

export interface ExportStatus {
  /** Each export's name, with the layer files that it needs. */
  exports: Record<string, string[]>;
  /** How the next guest gets its disk. */
  blockExport: "ublk" | "fuse";
  /** What the host had cached of guests' ublk devices, at most a second ago. */
  diskCacheBytes: number;
}

export interface DaemonStatus extends ExportStatus {
  protocol: number;
  pid: number;
  /** Each one's mount, the exports there, and how many requests it has taken from the kernel. */
  workers: { mount: string; names: string[]; requests: number }[];
}

/** Each may be repeated, since a daemon can die between doing a thing and saying so. */
export interface DaemonMethods {
  /** Returns once every inherited export is served again, or has ended. */
  restored(request: object): Promise<void>;
  status(request: object): Promise<DaemonStatus>;
  configure(request: DaemonSettings): Promise<void>;
  /** Returns the path to open. Does nothing else if the name exists. */
  export(request: ExportRequest): Promise<string>;
  /** Returns the stack, or the block device that must be flushed first. */
  seal(request: SealRequest): Promise<string[] | { flush: string }>;
  persist(request: { name: string }): Promise<void>;
  merge(request: { layers: readonly string[]; size: number }): Promise<Merge>;
  /** For each layer, the starts and ends of the ranges that it has written or zeroed. */
  writes(request: { layers: readonly string[]; size: number }): Promise<[start: number, end: number][][]>;
  rebase(request: Merge & { name: string }): Promise<string[] | undefined>;
  /** The layer is in the store, so its file becomes cache. */
  stored(request: { id: string }): Promise<void>;
  /** Fetches what the cache lacks of these layers, or only of these `reads`, and returns the size of all that. */
  fill(request: { layers: readonly string[]; reads?: Reads }): Promise<number>;
  reads(request: { layers: readonly string[] }): Reads;
  /** Nothing needs these layers any more, so they leave the cache. */
  drop(request: { ids: string[] }): void;
  cache(request: object): CacheUsage;
  /** Returns the socket that takes other nodes' reads. Without a view, this host is in no cluster. Earlier daemons lack it. */
  peers(request: { view?: PeerView }): Promise<string | undefined>;
  /** Earlier daemons lack it. */
  traffic(request: object): Traffic;
  /** Unmounts and exits. */
  stop(request: object): Promise<void>;
}

export interface DaemonReply {
  id: number;
  result?: unknown;
  error?: { kind: ErrorKind; message: string };
}

export interface DaemonPaths {
  layers: string;
  cache: string;
  mount: string;
  socket: string;
  /** A folder in memory, for what one daemon leaves to the next. */
  state: string;
}
