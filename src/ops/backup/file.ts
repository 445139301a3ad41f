/** A backup's file: a line of JSON, frames of entries, and the SHA-256 of those. The CLI loads this too. */
import { promisify } from "node:util";
import { zstdDecompress } from "node:zlib";
import { AenvError } from "../../base/errors.ts";

export const BACKUP_VERSION = 1;
export const MAX_BACKUP_BYTES: number = 1 << 30;
/** How every backup begins, of any version. */
export const MAGIC = '{"format":"aenv backup",';
const MAX_FRAME_BYTES: number = 256 << 20;
const LENGTH_BYTES = 4;
const DIGEST_BYTES = 32;

export type Kind = "template" | "snapshot" | "volume" | "sandbox" | "key" | "project" | "webhook";

export interface Header {
  version: number;
  /** The version of the home, whose rows the entries are. */
  schema: number;
  createdAt: string;
  host: string;
  hostname: string;
  store: string;
  /** If so, the layers are lost with the home. */
  storeInHome: boolean;
  counts: Record<Kind, number>;
  /** How many sandboxes were running. Only their last captures are named. */
  running: number;
  /** What had not reached the store yet. */
  unstored: { kind: Kind; name: string; snapshotID: string }[];
}

async function digestOf(bytes: Uint8Array): Promise<Buffer> {
  return Buffer.from(await crypto.subtle.digest("SHA-256", bytes as Uint8Array<ArrayBuffer>));
}

export async function packFrame(entries: unknown[]): Promise<Buffer> {
  const packed = await Bun.zstdCompress(JSON.stringify(entries));
  const length = Buffer.alloc(LENGTH_BYTES);
  length.writeUInt32BE(packed.length);
  return Buffer.concat([length, packed]);
}

export async function packBackup(header: Header, frames: Buffer[]): Promise<Blob> {
  const content = Buffer.concat([Buffer.from(`${MAGIC}${JSON.stringify(header).slice(1)}\n`), ...frames]);
  if (content.length + DIGEST_BYTES > MAX_BACKUP_BYTES)
    throw new AenvError("too_large", "The backup would be over 1 GiB. Delete old sandboxes and snapshots");
  return new Blob([content, await digestOf(content)] as Buffer<ArrayBuffer>[]);
}

/** Checks the whole file before it gives any of it. */
export async function openBackup<Entry>(bytes: Buffer): Promise<{ header: Header; frames: AsyncIterable<Entry[]> }> {
  if (bytes.toString("latin1", 0, MAGIC.length) !== MAGIC)
    throw new AenvError("invalid", "This is not a file that `aenv backup` made");
  // A later format may have another checksum.
  if (Number(/"version":(\d+)/.exec(bytes.toString("latin1", 0, 2 * MAGIC.length))?.[1]) > BACKUP_VERSION)
    throw newer();
  const content = bytes.subarray(0, -DIGEST_BYTES);
  if (!(await digestOf(content)).equals(bytes.subarray(-DIGEST_BYTES)))
    throw new AenvError("invalid", "The backup is damaged or cut short: its checksum is wrong. Use another");
  const start = content.indexOf("\n") + 1;
  const header: Header = JSON.parse(`{${content.toString("utf8", MAGIC.length, start)}`);
  return { header, frames: framesOf(content.subarray(start)) };
}

export function newer(): AenvError {
  return new AenvError("conflict", "The backup was made by a newer aenv. Upgrade, and try again");
}

async function* framesOf<Entry>(bytes: Buffer): AsyncGenerator<Entry[]> {
  for (let at = 0; at < bytes.length; ) {
    const start = at + LENGTH_BYTES;
    at = start + bytes.readUInt32BE(at);
    const text = await promisify(zstdDecompress)(bytes.subarray(start, at), { maxOutputLength: MAX_FRAME_BYTES });
    yield JSON.parse(text.toString());
  }
}
