import { posix } from "node:path";
import { AenvError } from "../../../base/errors.ts";
import { streamOf } from "../../../base/streams.ts";
import type { Guest } from "../../../vm/guest/command.ts";
import type { GuestFiles, OpenFile } from "../../../vm/guest/files.ts";
import { FileAccess } from "../file-access.ts";
import { gzip, wantsGzip } from "./gzip.ts";
import { type ByteRange, parseRange } from "./range.ts";

/** Whether a browser would show a file of this type as a page, beside the console's address. */
function opensAsPage({ headers }: Request, type: string): boolean {
  return /html|xml/.test(type) && /\btext\/html\b/.test(headers.get("accept") ?? "");
}

function describe(request: Request, path: string, file: OpenFile): Headers {
  const name = encodeURIComponent(posix.basename(path)).replace(/['()*]/g, (c) => `%${c.charCodeAt(0).toString(16)}`);
  // Bun goes by the extension alone, and opens nothing.
  const { type } = Bun.file(`file${posix.extname(path)}`);
  return new Headers({
    "content-type": type,
    "content-disposition": `${opensAsPage(request, type) ? "attachment" : "inline"}; filename*=utf-8''${name}`,
    "last-modified": file.modified.toUTCString(),
    "accept-ranges": "bytes",
    vary: "accept-encoding",
    // A signed URL shares its origin with the API, where a guest's page must not run scripts.
    "content-security-policy": "sandbox",
    "x-content-type-options": "nosniff",
  });
}

/** Opens a file without reading it. Unlike `stat`, this follows links and refuses folders. */
async function probe(files: GuestFiles, path: string): Promise<OpenFile> {
  const file = await files.read(path, 0, 0);
  if (!(await file.chunks.next()).done)
    throw new AenvError("unreachable", "The sandbox sent data that nobody asked for");
  return file;
}

/** Keeps to the range that the client was promised, though the file may shrink meanwhile. */
async function* exactly(length: number, chunks: AsyncIterable<Uint8Array>, path: string): AsyncGenerator<Uint8Array> {
  let left = length;
  for await (const chunk of chunks) {
    yield chunk.subarray(0, left);
    left -= chunk.length;
    if (left <= 0) return;
  }
  throw new AenvError("conflict", `${path} shrank while it was being read`);
}

/** Reads ahead, so that a failed first read still gets its own status, and a small file needs no stream. */
async function toBody(
  chunks: AsyncGenerator<Uint8Array>,
  cleanup: DisposableStack,
): Promise<Uint8Array | ReadableStream> {
  const first = await chunks.next();
  if (first.done) return new Uint8Array();
  const second = await chunks.next();
  if (second.done) return first.value;
  return streamOf(chunks, cleanup.move(), [first.value, second.value]);
}

/** The part of `file` that a request asks for, if it is still the file that the client has the rest of. */
function wantedRange(headers: Headers, file: OpenFile): ByteRange | "unsatisfiable" | undefined {
  const modified = file.modified.toUTCString();
  if (file.size === 0 || (headers.get("if-range") ?? modified) !== modified) return undefined;
  return parseRange(headers.get("range") ?? "", file.size);
}

/** `GET` and `HEAD /files`. */
export async function download(request: Request, query: URLSearchParams, guest: Guest): Promise<Response> {
  using cleanup = new DisposableStack();
  const access = cleanup.use(await FileAccess.open(guest, query.get("username") ?? undefined, request.signal));
  const path = await access.resolve(query.get("path") ?? "");

  if (request.method === "HEAD") {
    const file = await probe(access.files, path);
    const headers = describe(request, path, file);
    headers.set("content-length", String(file.size));
    return new Response(null, { headers });
  }

  const probed = request.headers.has("range") ? await probe(access.files, path) : undefined;
  const range = probed && wantedRange(request.headers, probed);
  if (range === "unsatisfiable") {
    const error = { code: 416, message: `The range is outside ${path}, which has ${probed?.size} bytes` };
    return Response.json(error, { status: 416, headers: { "content-range": `bytes */${probed?.size}` } });
  }

  const file = await access.files.read(path, range?.start, range?.length);
  const headers = describe(request, path, file);
  if (range) {
    headers.set("content-range", `bytes ${range.start}-${range.start + range.length - 1}/${file.size}`);
    return new Response(await toBody(exactly(range.length, file.chunks, path), cleanup), { status: 206, headers });
  }
  // No length is promised: files of procfs and sysfs claim 0 bytes or one page, whatever they hold.
  const packed = wantsGzip(request.headers);
  if (packed) headers.set("content-encoding", "gzip");
  return new Response(await toBody(packed ? gzip(file.chunks) : file.chunks, cleanup), { headers });
}
