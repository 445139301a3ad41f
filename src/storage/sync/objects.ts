/** The store's objects other than layers. docs/internals/formats.md describes them. A new field must be optional. */

import { AenvError, explaining } from "../../base/errors.ts";
import { MANIFEST_VERSION, type Manifest, type Snapshot } from "../../db/manifest.ts";
import type { SandboxRecord } from "../../db/schema.ts";
import type { Tag, TemplateRow } from "../catalog/templates.ts";
import { FORMAT, type Store } from "../store/store.ts";

export const Prefix = {
  tags: "tags/",
  sandboxes: "sandboxes/",
  derivations: "derivations/",
  doomed: "doomed/",
  hosts: "hosts/",
  claims: "claims/",
  layers: "layers/",
  histories: "histories/",
  reads: "reads/",
  derived: "derived/",
  changes: "changes/",
  index: "index/",
  homes: "homes/",
} as const;

/** A snapshot is written inside what points at it, so that one write makes both appear. */
export interface StoredSnapshot {
  id: string;
  manifest: Manifest;
  /** Base64. */
  state: string;
  createdAt: number;
}

export interface TagObject {
  template: TemplateRow;
  tag: string;
  createdAt: number;
  snapshot: StoredSnapshot;
}

export interface SandboxObject {
  host: string;
  /** It has run since this capture. */
  resumed: boolean;
  record: SandboxRecord;
  snapshot: StoredSnapshot;
}

export interface HostObject {
  hostname: string;
  /** From this time on, the host has written the feed and the index. One of 0.1.0 writes neither, and leaves it out. */
  feedsSince?: number;
}

export interface ListedObject {
  key: string;
  /** The key without the prefix that was listed. */
  name: string;
  version: string;
  size: number;
  age: number;
}

export function tagsPrefix(templateId: string): string {
  return `${Prefix.tags}${templateId}/`;
}

/** A number of up to 13 digits, as segments that sort as numbers do. A folder then never has many entries. */
export function timePath(ms: number): string {
  return `${Math.max(0, Math.floor(ms))}`.padStart(13, "0").replace(/^(.{5})(.{3})/, "$1/$2/");
}

/** Takes apart `${timePath(ms)}.${subject}`. */
export function parseTimePath(path: string): { ms: number; subject: string } {
  const dot = path.indexOf(".");
  return { ms: Number(path.slice(0, dot).replaceAll("/", "")), subject: path.slice(dot + 1) };
}

export function tagKey(templateId: string, tag: string): string {
  // A tag may be "." or "..", which a key's segment may not.
  return `${tagsPrefix(templateId)}${tag}.tag`;
}

export function parseTagKey(key: string): { templateId: string; tag: string } {
  const [, templateId = "", file = ""] = key.split("/");
  return { templateId, tag: file.slice(0, -".tag".length) };
}

export function packSnapshot({ id, manifest, state, createdAt }: Snapshot): StoredSnapshot {
  return { id, manifest, state: state.toString("base64"), createdAt };
}

export function packTag(template: TemplateRow, { tag, createdAt }: Tag, snapshot: Snapshot): TagObject {
  return { template, tag, createdAt, snapshot: packSnapshot(snapshot) };
}

export function unpackSnapshot(snapshot: StoredSnapshot): Snapshot {
  if (snapshot.manifest.version > MANIFEST_VERSION) throw new AenvError("conflict", "it is a newer aenv's");
  return { ...snapshot, state: Buffer.from(snapshot.state, "base64") };
}

/** JSON in the store, as zstd behind its SHA-256. Keys here leave out the format's prefix. */
export class Objects {
  constructor(readonly store: Store) {}

  async read<Value>(key: string): Promise<Value | undefined> {
    const bytes = await this.store.get(FORMAT + key);
    if (!bytes) return undefined;
    return explaining(`${key} in ${this.store.url} is damaged`, () => {
      const packed = bytes.subarray(DIGEST_BYTES);
      if (!digestOf(packed).equals(bytes.subarray(0, DIGEST_BYTES))) throw new Error("its checksum is wrong");
      return JSON.parse(Bun.zstdDecompressSync(packed).toString()) as Value;
    });
  }

  write(key: string, value: unknown): Promise<void> {
    const packed = Bun.zstdCompressSync(JSON.stringify(value));
    return this.store.put(FORMAT + key, Buffer.concat([digestOf(packed), packed]));
  }

  async version(key: string): Promise<string | undefined> {
    return (await this.store.stat(FORMAT + key))?.version;
  }

  delete(key: string): Promise<void> {
    return this.store.delete(FORMAT + key);
  }

  /** In order, and only the names that sort after `after`. */
  async *list(prefix: string, after?: string): AsyncGenerator<ListedObject> {
    const listing = this.store.list(FORMAT + prefix, after && FORMAT + prefix + after);
    for await (const { key, version, size, modified } of listing) {
      const own = key.slice(FORMAT.length);
      yield { key: own, name: own.slice(prefix.length), version, size, age: Date.now() - modified.getTime() };
    }
  }
}

/** Groups a listing, so that each group's requests can be made at once. */
export async function* inBatches<Item>(items: AsyncIterable<Item> | Iterable<Item>, size = 64): AsyncGenerator<Item[]> {
  let batch: Item[] = [];
  for await (const item of items) {
    if (batch.push(item) < size) continue;
    yield batch;
    batch = [];
  }
  if (batch.length > 0) yield batch;
}

const DIGEST_BYTES = 32;

function digestOf(bytes: Uint8Array): Buffer {
  return new Bun.CryptoHasher("sha256").update(bytes).digest();
}
