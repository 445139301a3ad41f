import type { Readable } from "node:stream";
import {
  AbortMultipartUploadCommand,
  DeleteObjectCommand,
  GetObjectCommand,
  HeadObjectCommand,
  ListMultipartUploadsCommand,
  ListObjectsV2Command,
  ListPartsCommand,
} from "@aws-sdk/client-s3";
import { AenvError, explain } from "../../../base/errors.ts";
import { checkKey, checkPrefix, isKey, noSuchObject, tooShort } from "../keys.ts";
import type { RetryPolicy, Store, StoredObject } from "../store.ts";
import { type Attempt, Bucket } from "./bucket.ts";
import { statusOf, translate } from "./failures.ts";
import { readSettings, type S3Settings } from "./settings.ts";
import { DIGEST, md5, type Target, upload } from "./upload.ts";

const RANGE_NOT_SATISFIABLE = 416;

function describe(key: string, size = 0, etag = "", modified: Date = new Date()): StoredObject {
  return { key, size, version: etag.replaceAll('"', ""), modified };
}

async function receive(body: Readable, length: number | undefined, attempt: Attempt): Promise<Buffer> {
  attempt.signal.addEventListener("abort", () => body.destroy(), { once: true });
  const chunks: Buffer[] = [];
  let received = 0;
  for await (const chunk of body) {
    attempt.progress();
    chunks.push(chunk);
    received += chunk.length;
    if (length !== undefined && received > length) break;
  }
  if (length === undefined || received === length) return Buffer.concat(chunks);
  throw new AenvError("unreachable", `the reply had ${received} bytes instead of ${length}`);
}

export class S3Store implements Store {
  private readonly settings: S3Settings;
  private readonly bucket: Bucket;

  constructor(
    readonly url: string,
    env: Record<string, string | undefined>,
    patience: RetryPolicy,
  ) {
    this.settings = readSettings(url, env);
    this.bucket = new Bucket(this.settings, patience);
  }

  get(key: string): Promise<Buffer | undefined> {
    return this.call("read", key, () =>
      this.bucket.find(async (attempt) => {
        const reply = await attempt.send(new GetObjectCommand(this.target(key)));
        const bytes = await receive(reply.Body as Readable, reply.ContentLength, attempt);
        const digest = reply.Metadata?.[DIGEST];
        if (digest && digest !== md5(bytes)) throw new AenvError("unreachable", "the reply fails its checksum");
        return bytes;
      }),
    );
  }

  stat(key: string): Promise<StoredObject | undefined> {
    return this.call("look up", key, () =>
      this.bucket.find(async ({ send }) => {
        const head = await send(new HeadObjectCommand(this.target(key)));
        return describe(key, head.ContentLength, head.ETag, head.LastModified);
      }),
    );
  }

  async read(key: string, offset: number, length: number, signal?: AbortSignal): Promise<Buffer> {
    // HTTP has no empty range.
    const empty = length === 0 && (await this.stat(key));
    if (empty) return Buffer.alloc(0);
    return this.call("read", key, async () => {
      const bytes =
        length > 0 && (await this.bucket.find((attempt) => this.range(key, offset, length, attempt), { signal }));
      if (!bytes) throw noSuchObject();
      return bytes;
    });
  }

  put(key: string, body: Uint8Array | AsyncIterable<Uint8Array>, signal?: AbortSignal): Promise<void> {
    // A source that fails is not the server's fault, and keeps its own kind of error.
    async function* source(chunks: AsyncIterable<Uint8Array>): AsyncIterable<Uint8Array> {
      try {
        yield* chunks;
      } catch (error) {
        throw explain("its source failed", error);
      }
    }
    return this.call("write", key, () =>
      upload(this.bucket, this.target(key), body instanceof Uint8Array ? body : source(body), signal),
    );
  }

  async delete(key: string): Promise<void> {
    await this.call("delete", key, () =>
      this.bucket.find(({ send }) => send(new DeleteObjectCommand(this.target(key)))),
    );
  }

  async *list(prefix: string, after?: string): AsyncIterable<StoredObject> {
    const { bucket: Bucket, prefix: root } = this.settings;
    let ContinuationToken: string | undefined;
    do {
      const page = await this.call("list", prefix, () =>
        this.bucket.request(async ({ send }) => {
          const StartAfter = after && !ContinuationToken ? root + after : undefined;
          const input = { Bucket, Prefix: root + checkPrefix(prefix), ContinuationToken, StartAfter };
          const reply = await send(new ListObjectsV2Command(input));
          // A listing that is taken for complete, and is not, makes objects look unused.
          if (reply.Name === Bucket && (!reply.IsTruncated || reply.NextContinuationToken)) return reply;
          throw new AenvError("unreachable", "the listing is incomplete");
        }),
      );
      for (const { Key = "", Size, ETag, LastModified } of page.Contents ?? []) {
        const key = Key.slice(root.length);
        if (isKey(key)) yield describe(key, Size, ETag, LastModified);
      }
      ContinuationToken = page.IsTruncated ? page.NextContinuationToken : undefined;
    } while (ContinuationToken);
  }

  tidy(before: Date): Promise<void> {
    const { bucket: Bucket, prefix: Prefix } = this.settings;
    return this.call("tidy", "unfinished uploads", async () => {
      for (let markers = {}; ; ) {
        // MinIO takes a prefix here for a whole key, so this lists all of the bucket's.
        const page = await this.bucket.request(({ send }) =>
          send(new ListMultipartUploadsCommand({ Bucket, ...markers })),
        );
        for (const { Key, UploadId, Initiated } of page.Uploads ?? []) {
          if (!Key?.startsWith(Prefix)) continue;
          const began = Initiated ?? (await this.firstPartTime(Key, UploadId));
          if (!began || began >= before) continue;
          await this.bucket.find(({ send }) => send(new AbortMultipartUploadCommand({ Bucket, Key, UploadId })));
        }
        if (!page.IsTruncated || !(page.NextKeyMarker || page.NextUploadIdMarker)) return;
        markers = { KeyMarker: page.NextKeyMarker, UploadIdMarker: page.NextUploadIdMarker };
      }
    });
  }

  /** Some servers do not say when an upload began. One without parts takes no room. */
  private async firstPartTime(Key: string, UploadId: string | undefined): Promise<Date | undefined> {
    const input = { Bucket: this.settings.bucket, Key, UploadId, MaxParts: 1 };
    const page = await this.bucket.find(({ send }) => send(new ListPartsCommand(input)));
    return page?.Parts?.[0]?.LastModified;
  }

  private async range(key: string, offset: number, length: number, attempt: Attempt): Promise<Buffer> {
    const span = `${offset}-${offset + length - 1}`;
    const reply = await attempt
      .send(new GetObjectCommand({ ...this.target(key), Range: `bytes=${span}` }))
      .catch((error) => {
        throw statusOf(error) === RANGE_NOT_SATISFIABLE ? tooShort(offset, length) : error;
      });
    const body = reply.Body as Readable;
    const whole = !reply.ContentRange && offset === 0 && reply.ContentLength === length;
    if (whole || reply.ContentRange?.startsWith(`bytes ${span}/`)) return receive(body, length, attempt);
    body.destroy();
    const size = Number(reply.ContentRange?.split("/")[1] ?? reply.ContentLength);
    if (size < offset + length) throw tooShort(offset, length);
    throw new AenvError("unreachable", "the server did not answer with the range that was asked for");
  }

  private target(key: string): Target {
    return { Bucket: this.settings.bucket, Key: this.settings.prefix + checkKey(key) };
  }

  private async call<T>(verb: string, what: string, work: () => Promise<T>): Promise<T> {
    try {
      return await work();
    } catch (error) {
      throw explain(`Cannot ${verb} ${what} in the store ${this.url}`, translate(error));
    }
  }
}
