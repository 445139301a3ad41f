/** Answers other nodes' reads of layers. It runs on the daemon's main thread, and reads the disk off it. */
import { existsSync } from "node:fs";
import { type FileHandle, open } from "node:fs/promises";
import { LRUCache } from "lru-cache";
import { Semaphore, withDeadline } from "../../../base/async.ts";
import { codeOf, kindOf } from "../../../base/errors.ts";
import type { LayerFolder } from "../layer-folder.ts";
import { decodeTrailer, HEADER_BYTES } from "../lsmt.ts";
import { CHUNK_BYTES, chunksIn, splitChunks } from "./cache-file.ts";
import { type ChunkQuery, type ChunkReply, encodeReply } from "./peer-reply.ts";
import { isPlainId, type OpenLayer, type RemoteLayers } from "./remote-layers.ts";

/** Reads and compressions. Few enough to leave the disk and the CPUs to this node's own guests. */
const AT_ONCE = 4;
/** Well within the asker's deadline, which so tells a slow store from a hung node. */
const FETCH_WAIT_MS = 750;
/** A layer that is open only for others stays so for a moment, since opening it takes several requests. */
const LINGER_MS = 10_000;
const NOTHING: ChunkReply = { size: 0, fetching: false, chunks: [] };

export class PeerServer {
  /** Since the daemon started. */
  servedBytes = 0;
  private readonly work = new Semaphore(AT_ONCE);
  private readonly opened = new LRUCache<string, Promise<OpenLayer>>({
    max: 256,
    ttl: LINGER_MS,
    ttlAutopurge: true,
    updateAgeOnGet: true,
    dispose: (opening) => void opening.then((layer) => layer[Symbol.dispose]()).catch(() => undefined),
  });

  constructor(
    private readonly folder: Pick<LayerFolder, "path">,
    private readonly remote: RemoteLayers,
  ) {}

  async answer(query: ChunkQuery): Promise<Buffer> {
    const found = await this.find(query);
    const reply = await this.work.run(() => encodeReply(query, found), query.layer);
    this.servedBytes += reply.length;
    return reply;
  }

  private async find(query: ChunkQuery): Promise<ChunkReply> {
    const read = async (): Promise<ChunkReply> => (await this.fromFolder(query)) ?? this.fromCache(query);
    const held = await this.work.run(read, query.layer);
    const whole = held.size > 0 && !held.chunks.includes(undefined);
    const ownRank = whole ? undefined : await this.remote.peers?.rankOf(query.layer);
    const relays = ownRank !== undefined && query.rank !== undefined && ownRank < query.rank;
    return relays ? this.relay(query, held) : held;
  }

  /** A layer that is not in the store yet. */
  private async fromFolder(query: ChunkQuery): Promise<ChunkReply | undefined> {
    if (!isPlainId(query.layer)) return undefined;
    const path = this.folder.path(query.layer);
    await using file = await openIfThere(path);
    if (!file) return undefined;
    const { size } = await file.stat();
    const trailer = await readRange(file, Math.max(0, size - HEADER_BYTES), size);
    const chunks = await readChunks(file, size, query);
    // If it has moved into the cache meanwhile, it may have holes.
    if (!existsSync(path)) return undefined;
    return isSealed(trailer, size) ? { size, fetching: false, chunks } : NOTHING;
  }

  /** It leaves the chunks' states alone, so what only others read is evicted as if nobody did. */
  private async fromCache(query: ChunkQuery): Promise<ChunkReply> {
    const cached = this.remote.cached(query.layer);
    if (!cached) return NOTHING;
    const { size } = cached;
    const present = numbersOf(query, size).map((number) => cached.has(number));
    await using file = present.includes(true) ? await openIfThere(cached.path) : undefined;
    const read = file ? await readChunks(file, size, query) : [];
    const chunks = present.map((was, index) => {
      const chunk = read[index];
      return was && chunk && cached.vouchesFor(query.first + index, chunk) ? chunk : undefined;
    });
    return { size, fetching: false, chunks };
  }

  /** Fetches what this node lacks, as it would for a guest of its own. */
  private async relay(query: ChunkQuery, held: ChunkReply): Promise<ChunkReply> {
    const fetch = async (): Promise<ChunkReply> => {
      const layer = await this.open(query.layer);
      const chunks = numbersOf(query, layer.size).map((number, index) => held.chunks[index] ?? layer.relay(number));
      return { size: layer.size, fetching: false, chunks: await Promise.all(chunks) };
    };
    const fetched = fetch().catch(() => held);
    return withDeadline(fetched, FETCH_WAIT_MS, "Fetching").catch((error: unknown) => ({
      ...held,
      fetching: kindOf(error) === "timeout",
    }));
  }

  private open(id: string): Promise<OpenLayer> {
    let opening = this.opened.get(id);
    if (!opening) {
      opening = this.remote.open(id);
      this.opened.set(id, opening);
      opening.catch(() => this.opened.peek(id) === opening && this.opened.delete(id));
    }
    return opening;
  }
}

/** Of the chunks that were asked for, those that a layer of this size has. */
function numbersOf({ first, count }: ChunkQuery, size: number): number[] {
  return Array.from({ length: Math.min(count, chunksIn(size) - first) }, (_, index) => first + index);
}

function openIfThere(path: string): Promise<FileHandle | undefined> {
  return open(path, "r").catch((error: unknown) => (codeOf(error) === "ENOENT" ? undefined : Promise.reject(error)));
}

/** Undefined if the file ends too early. */
async function readRange(file: FileHandle, start: number, end: number): Promise<Buffer | undefined> {
  const bytes = Buffer.allocUnsafe(Math.max(0, end - start));
  for (let done = 0; done < bytes.length; ) {
    const { bytesRead } = await file.read(bytes, done, bytes.length - done, start + done);
    if (bytesRead === 0) return undefined;
    done += bytesRead;
  }
  return bytes;
}

async function readChunks(file: FileHandle, size: number, { first, count }: ChunkQuery): Promise<Buffer[]> {
  const bytes = await readRange(file, first * CHUNK_BYTES, Math.min((first + count) * CHUNK_BYTES, size));
  return bytes ? splitChunks(bytes) : [];
}

/** The folder also has the layers that guests are writing. */
function isSealed(trailer: Buffer | undefined, size: number): boolean {
  try {
    return Boolean(trailer && decodeTrailer(trailer, size));
  } catch {
    return false;
  }
}
