/** What a cluster keeps in etcd. docs/internals/formats.md describes it. A new field must be optional. */
import type { VmmIdentity } from "../db/manifest.ts";
import type { TemplateRow } from "../storage/catalog/templates.ts";

/** Follows the operator's prefix. */
export const FORMAT = "v1/";

export const Key = {
  cluster: "cluster",
  roles: "roles/",
  nodes: "nodes/",
  caches: "caches/",
  sandboxes: "sandboxes/",
  /** Sandboxes that were deleted while an earlier owner may still have had a copy. */
  deleted: "deleted/",
  names: "names/",
  /** Only those that are in use. No node mirrors them. */
  volumes: "volumes/",
  apiKeys: "api-keys/",
  projects: "projects/",
  webhooks: "webhooks/",
  /** Then a project and a node. Held by that node's lease. */
  quotas: "quotas/",
} as const;

/** Written by the first node. */
export interface ClusterValue {
  id: string;
  /** Signs what nodes send each other. */
  secret: string;
  /** For nodes that are given no key. */
  apiKey: string;
}

export interface Load {
  /** The memory that sandboxes may use, and what is left of it. */
  capacityBytes: number;
  headroomBytes: number;
  running: number;
  /** Starts that are under way or queued. */
  starting: number;
}

/** Held by the node's lease. */
export interface NodeValue extends Load {
  url: string;
  version: string;
  vmm: VmmIdentity;
  /** It takes a template's snapshot again if it cannot restore it, and starts those that others took again. */
  variants?: boolean;
  /** Its creates take drives, another size than the template's, and read-only volumes. It knows projects. */
  createOptions?: boolean;
  /** It answers calls about layers, and reads those that their makers have not stored. */
  sharesLayers?: boolean;
  cpuCount: number;
  status: "starting" | "ready" | "draining" | "stopped";
}

/** Held by the node's lease: a `LayerFilter` of what it has lately used. */
export type CacheValue = string;

export interface OwnerValue {
  node: string;
  /** The node that had it before. The owner takes it from the store. */
  from?: string;
  /** How often it has changed owner, with this time. Nodes of 0.1.0 leave it out. */
  moves?: number;
  /** It was running, and should again. */
  wake?: boolean;
}

/** The node that alone may change a volume. */
export interface HomeValue {
  node: string;
  /** The sandbox that last became its writer. While that exists, the volume goes where it goes. */
  writer?: string;
  /** As in the store's note of the home. */
  term: string;
  /** The term of the note that the store had before. */
  replaces?: string;
}

/** One tag of a template, snapshot or volume, or one variant of a build. */
export interface NameValue {
  /** Differs whenever what the tag stands for does. */
  stamp: string;
  kind: TemplateRow["kind"];
  /** The node that wrote it, which has it before the store does. */
  node: string;
}
