/**
 * What one node asks another for of a layer, and the answer: a header, a checksum for each chunk that was asked for,
 * a checksum of those, and then the chunks that it has, as one zstd frame. All is little-endian.
 * Nodes of later releases read it.
 */
import { constants, zstdDecompressSync } from "node:zlib";
import { AenvError } from "../../../base/errors.ts";
import { CHUNK_BYTES, checksumOf, chunksIn } from "./cache-file.ts";
import { CorruptionError } from "./zfile.ts";

export const MAX_CHUNKS = 16;
const Field = { size: 0, flags: 8, checksums: 12 } as const;
const Flag = { fetching: 1 } as const;
const CHECKSUM_BYTES = 4;
/** In place of the checksum of a chunk that is left out. */
const LEFT_OUT = 0;
const LEVEL = 1;
/** Well above what zstd adds to chunks that do not compress. */
const FRAME_SLACK_BYTES: number = 16 << 10;
const MAX_WINDOW_LOG = 23;

export interface ChunkQuery {
  layer: string;
  first: number;
  /** With 0 it asks only for the layer's size. */
  count: number;
  /** The asker's place among the layer's readers. A node fetches only for those after it, so none waits for itself. */
  rank?: number;
}

export interface ChunkReply {
  /** Of the LSMT file, or 0 if the node has none of it. */
  size: number;
  /** It is fetching what it has left out, so it is worth asking again. */
  fetching: boolean;
  /** From `first` on. */
  chunks: (Buffer | undefined)[];
}

export function formatQuery({ layer, first, count, rank }: ChunkQuery): string {
  const query = new URLSearchParams({ layer, first: `${first}`, count: `${count}` });
  if (rank !== undefined) query.set("rank", `${rank}`);
  return query.toString();
}

export function parseQuery(query: URLSearchParams): ChunkQuery {
  const number = (name: string, most: number = 2 ** 31): number => {
    const text = query.get(name) ?? "";
    if (/^\d+$/.test(text) && Number(text) <= most) return Number(text);
    throw new AenvError("invalid", `${name} must be a whole number up to ${most}`);
  };
  const layer = query.get("layer");
  if (!layer) throw new AenvError("invalid", "layer must name a layer");
  const rank = query.has("rank") ? number("rank") : undefined;
  return { layer, first: number("first"), count: number("count", MAX_CHUNKS), rank };
}

function tableEnd({ count }: ChunkQuery): number {
  return Field.checksums + count * CHECKSUM_BYTES;
}

/** It covers the question too, so the answer to another one fails it. */
function tableChecksum(query: ChunkQuery, reply: Buffer): number {
  return checksumOf(Buffer.concat([Buffer.from(`${query.layer} ${query.first} `), reply.subarray(0, tableEnd(query))]));
}

export function longestReply(query: ChunkQuery): number {
  return tableEnd(query) + CHECKSUM_BYTES + query.count * CHUNK_BYTES + FRAME_SLACK_BYTES;
}

/** It compresses off the event loop. */
export async function encodeReply(query: ChunkQuery, { size, fetching, chunks }: ChunkReply): Promise<Buffer> {
  const head = Buffer.alloc(tableEnd(query) + CHECKSUM_BYTES);
  head.writeBigUInt64LE(BigInt(size), Field.size);
  head.writeUInt32LE(fetching ? Flag.fetching : 0, Field.flags);
  for (const [index, chunk] of chunks.entries())
    head.writeUInt32LE(chunk ? checksumOf(chunk) : LEFT_OUT, Field.checksums + index * CHECKSUM_BYTES);
  head.writeUInt32LE(tableChecksum(query, head), tableEnd(query));
  const data = Buffer.concat(chunks.filter((chunk) => chunk !== undefined));
  return data.length > 0 ? Buffer.concat([head, await Bun.zstdCompress(data, { level: LEVEL })]) : head;
}

function decompress(frame: Buffer, most: number): Buffer {
  if (frame.length === 0) return frame;
  try {
    return zstdDecompressSync(frame, {
      maxOutputLength: most,
      chunkSize: most + constants.Z_MIN_CHUNK,
      params: { [constants.ZSTD_d_windowLogMax]: MAX_WINDOW_LOG },
    });
  } catch {
    throw new CorruptionError("its chunks do not decompress");
  }
}

export function decodeReply(query: ChunkQuery, reply: Buffer): ChunkReply {
  const headBytes = tableEnd(query) + CHECKSUM_BYTES;
  if (reply.length < headBytes || reply.readUInt32LE(tableEnd(query)) !== tableChecksum(query, reply))
    throw new CorruptionError("its header fails its checksum");
  const size = Number(reply.readBigUInt64LE(Field.size));
  const data = decompress(reply.subarray(headBytes), query.count * CHUNK_BYTES);
  let at = 0;
  const chunks = Array.from({ length: query.count }, (_, index) => {
    const checksum = reply.readUInt32LE(Field.checksums + index * CHECKSUM_BYTES);
    if (checksum === LEFT_OUT) return undefined;
    const number = query.first + index;
    const length = Math.min(CHUNK_BYTES, size - number * CHUNK_BYTES);
    const chunk = data.subarray(at, at + length);
    at += length;
    if (number < chunksIn(size) && chunk.length === length && checksumOf(chunk) === checksum) return chunk;
    throw new CorruptionError(`its chunk ${number} fails its checksum`);
  });
  return { size, fetching: Boolean(reply.readUInt32LE(Field.flags) & Flag.fetching), chunks };
}
