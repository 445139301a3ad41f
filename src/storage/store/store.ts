/** The seam between aenv and the place that outlives its host. tests/unit/store has the suite for every kind. */

export interface StoredObject {
  key: string;
  size: number;
  /** Changes whenever the object is replaced. */
  version: string;
  modified: Date;
}

export interface RetryPolicy {
  /** How long a call may make no progress. */
  stallMs: number;
  retries: number;
  /** The least wait before the first retry. It grows fourfold each time. */
  backoffMs: number;
}

/**
 * Objects by key. A key is segments of `[A-Za-z0-9._-]` with slashes between them, none of them `.` or `..`.
 * Several hosts use one store at once. Every call retries what may pass, gives up on a stall, and then throws an
 * `AenvError` that names the store and the key.
 */
export interface Store {
  /** As the operator wrote it. */
  readonly url: string;
  /** A whole small object, or undefined if there is none. */
  get(key: string): Promise<Buffer | undefined>;
  stat(key: string): Promise<StoredObject | undefined>;
  /** Exactly `length` bytes. The kind of the error is `not_found` if there is no such object. */
  read(key: string, offset: number, length: number, signal?: AbortSignal): Promise<Buffer>;
  /** Durable once it returns. Readers see the old object or the whole new one. A stream takes bounded memory. */
  put(key: string, body: Uint8Array | AsyncIterable<Uint8Array>, signal?: AbortSignal): Promise<void>;
  /** A missing object is fine. */
  delete(key: string): Promise<void>;
  /**
   * Everything below a prefix that ends in a slash, at any depth, in the order of its keys. `after` need not be a key.
   * Servers differ on whether "a/b" comes after "a" and "a.b", so nothing may rely on that.
   */
  list(prefix: string, after?: string): AsyncIterable<StoredObject>;
  /** Removes what writes that began before `before`, and never finished, left behind. */
  tidy(before: Date): Promise<void>;
}

/** Objects of this format version live under this prefix. */
export const FORMAT = "v1/";

export function layerKey(id: string): string {
  return `${FORMAT}layers/${id}`;
}
