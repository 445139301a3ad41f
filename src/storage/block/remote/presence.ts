/** The record of which chunks the cache holds. It exists only between a clean end and the next start. */
import { fsyncSync, mkdirSync, openSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { open } from "node:fs/promises";
import { join } from "node:path";
import { Descriptor } from "../../../../native-ffi/shim/shim.ts";
import { allFinished, Semaphore } from "../../../base/async.ts";
import { writeDurably } from "../../../base/files.ts";
import { CacheFile, CHUNK_BYTES, chunksIn, sharedStates } from "./cache-file.ts";

const NAME = ".presence";
const VERSION = 1;
const CHECKSUM_BYTES = 4;
const SYNCS_AT_ONCE = 8;

interface Presence {
  version: number;
  chunkBytes: number;
  files: [name: string, size: number, bytes: number, states: string, checksums?: string | null][];
}

/** The files that a clean end left. After any other, nothing says which bytes reached the disk, so all are removed. */
export function takePresence(folder: string): CacheFile[] {
  mkdirSync(folder, { recursive: true, mode: 0o700 });
  const presence = read(join(folder, NAME));
  for (const name of presence ? [NAME] : readdirSync(folder)) {
    if (name !== "lost+found") rmSync(join(folder, name), { recursive: true, force: true });
  }
  if (!presence) return [];
  // The record must be gone for good before the first hole is punched.
  using opened = new Descriptor(openSync(folder, "r"));
  fsyncSync(opened.fd);
  return presence.files.map(([name, size, bytes, saved, checksums]) => {
    const states = sharedStates(chunksIn(size));
    states.set(Buffer.from(saved, "base64"));
    const file = new CacheFile(name, join(folder, name), size, states, bytes);
    if (checksums) file.checksums = new Uint32Array(Uint8Array.fromBase64(checksums).buffer);
    return file;
  });
}

export async function savePresence(folder: string, files: readonly CacheFile[]): Promise<void> {
  const syncs = new Semaphore(SYNCS_AT_ONCE);
  await allFinished(files.filter(({ dirty }) => dirty).map(({ path }) => syncs.run(() => sync(path))));
  const presence: Presence = {
    version: VERSION,
    chunkBytes: CHUNK_BYTES,
    files: files.map(({ name, size, bytes, states, checksums }) => [
      name,
      size,
      bytes,
      states.toBase64(),
      checksums && new Uint8Array(checksums.buffer).toBase64(),
    ]),
  };
  const body = await Bun.zstdCompress(JSON.stringify(presence), { level: 1 });
  const checksum = Buffer.alloc(CHECKSUM_BYTES);
  checksum.writeUInt32LE(Bun.hash.crc32(body));
  // The files must be in the folder for good before a record names them.
  await sync(folder);
  await writeDurably(join(folder, NAME), Buffer.concat([checksum, body]));
}

function read(path: string): Presence | undefined {
  try {
    const saved = readFileSync(path);
    const body = saved.subarray(CHECKSUM_BYTES);
    if (Bun.hash.crc32(body) !== saved.readUInt32LE(0)) return undefined;
    const presence = JSON.parse(Bun.zstdDecompressSync(body).toString()) as Presence;
    return presence.version === VERSION && presence.chunkBytes === CHUNK_BYTES ? presence : undefined;
  } catch {
    return undefined;
  }
}

async function sync(path: string): Promise<void> {
  await using file = await open(path, "r");
  await file.sync();
}
