import type { BigIntStats } from "node:fs";
import { mkdir, open, readdir, readFile, rename, rm, rmdir, stat, unlink } from "node:fs/promises";
import { dirname, join, resolve } from "node:path";
import { withDeadline } from "../../base/async.ts";
import { AenvError, codeOf, explain } from "../../base/errors.ts";
import { syncFolder } from "../../base/files.ts";
import { randomId } from "../../base/ids.ts";
import { checkKey, checkPrefix, isKey, noSuchObject, tooShort } from "./keys.ts";
import type { Store, StoredObject } from "./store.ts";

/** Holds unfinished writes, each named after the time it began and its writer. No key can name it. */
const PARTIAL = "~partial";
const ABSENT: string[] = ["ENOENT", "ENOTDIR", "EISDIR"];
const ATTEMPTS = 5;
const LIST_BATCH = 64;
/** Flushing as a write goes keeps the last flush short, so that a long one means a stall. */
const FLUSH_BYTES = 64 << 20;
/** A busy disk is slow for longer than a network, and there is no other to try. */
const DISK_PATIENCE = 6;

function describe(key: string, stats: BigIntStats): StoredObject {
  return { key, size: Number(stats.size), version: `${stats.ino}-${stats.mtimeNs}`, modified: stats.mtime };
}

/** One file for each object, on a local or a shared filesystem. */
export class FolderStore implements Store {
  private constructor(
    readonly url: string,
    private readonly root: string,
    private readonly stallMs: number,
    private readonly writer: string,
  ) {}

  /** What the same `writer` left unfinished is removed. */
  static async open(url: string, path: string, stallMs: number, writer: string = randomId()): Promise<FolderStore> {
    const store = new FolderStore(url, resolve(path), stallMs, writer);
    await store.call("create", "the folder", () => mkdir(join(store.root, PARTIAL), { recursive: true, mode: 0o700 }));
    await store.removePartials((name) => name.endsWith(`.${writer}`));
    return store;
  }

  get(key: string): Promise<Buffer | undefined> {
    return this.call("read", key, () => this.lookUp(key, () => readFile(this.pathOf(key))));
  }

  stat(key: string): Promise<StoredObject | undefined> {
    return this.call("look up", key, async () => {
      const stats = await this.lookUp(key, () => stat(this.pathOf(key), { bigint: true }));
      return stats?.isFile() ? describe(key, stats) : undefined;
    });
  }

  read(key: string, offset: number, length: number, signal?: AbortSignal): Promise<Buffer> {
    return this.call("read", key, async () => {
      await using file = await this.lookUp(key, () => open(this.pathOf(key), "r"));
      if (!file) throw noSuchObject();
      const bytes = Buffer.allocUnsafe(length);
      for (let done = 0; done < length; ) {
        signal?.throwIfAborted();
        const { bytesRead } = await file.read(bytes, done, length - done, offset + done);
        if (bytesRead === 0) throw tooShort(offset, length);
        done += bytesRead;
      }
      return bytes;
    });
  }

  async put(key: string, body: Uint8Array | AsyncIterable<Uint8Array>, signal?: AbortSignal): Promise<void> {
    const partial = join(this.root, PARTIAL, `${Date.now()}.${crypto.randomUUID()}.${this.writer}`);
    try {
      checkKey(key);
      await this.withTimeout(this.requireRoot());
      await this.write(partial, body instanceof Uint8Array ? [body] : body, signal);
      signal?.throwIfAborted();
      await this.withTimeout(this.publish(partial, key));
    } catch (error) {
      // What stays is for `tidy`.
      await withDeadline(rm(partial, { force: true }), this.stallMs, "cleaning up").catch(() => undefined);
      throw this.failure("write", key, error);
    }
  }

  delete(key: string): Promise<void> {
    return this.call("delete", key, async () => {
      await this.lookUp(key, async () => unlink(this.pathOf(key)).then(() => true));
      await this.unlessAbsent(syncFolder(dirname(this.pathOf(key))));
      try {
        for (let folder = dirname(key); folder !== "."; folder = dirname(folder)) await rmdir(this.pathOf(folder));
      } catch {
        // The folder holds other objects.
      }
    });
  }

  async *list(prefix: string, after = ""): AsyncIterable<StoredObject> {
    const entries = await this.call("list", prefix, () =>
      this.lookUp(prefix, () => readdir(join(this.root, checkPrefix(prefix)), { withFileTypes: true })),
    );
    const paths = (entries ?? [])
      .filter(({ name }) => isKey(name))
      .map((entry) => prefix + entry.name + (entry.isDirectory() ? "/" : ""))
      .filter((path) => path > after || (path.endsWith("/") && after.startsWith(path)))
      .sort();
    for (let start = 0; start < paths.length; start += LIST_BATCH) {
      const batch = paths.slice(start, start + LIST_BATCH);
      for (const found of await Promise.all(batch.map((path) => (path.endsWith("/") ? path : this.stat(path))))) {
        if (typeof found === "string") yield* this.list(found, after);
        else if (found) yield found;
      }
    }
  }

  tidy(before: Date): Promise<void> {
    return this.removePartials((name) => Number.parseInt(name, 10) < before.getTime());
  }

  private removePartials(isDead: (name: string) => boolean): Promise<void> {
    return this.call("tidy", "unfinished writes", async () => {
      for (const name of (await this.unlessAbsent(readdir(join(this.root, PARTIAL)))) ?? []) {
        if (isDead(name)) await rm(join(this.root, PARTIAL, name), { force: true });
      }
    });
  }

  private async write(
    path: string,
    chunks: Iterable<Uint8Array> | AsyncIterable<Uint8Array>,
    signal?: AbortSignal,
  ): Promise<void> {
    const file = await this.withTimeout(open(path, "wx", 0o600));
    try {
      let unflushed = 0;
      for await (const chunk of chunks) {
        signal?.throwIfAborted();
        for (let done = 0; done < chunk.length; ) {
          done += (await this.withTimeout(file.write(chunk, done, chunk.length - done))).bytesWritten;
        }
        unflushed += chunk.length;
        if (unflushed < FLUSH_BYTES) continue;
        await this.withTimeout(file.datasync());
        unflushed = 0;
      }
      // Inode numbers are reused and the kernel's clock is coarse, so those alone could repeat a version.
      const now = (Date.now() + Math.random() * 0.9) / 1000;
      await this.withTimeout(file.utimes(now, now));
      await this.withTimeout(file.sync());
    } finally {
      await this.withTimeout(file.close());
    }
  }

  /** Makes folders one by one, and so never the root. A delete elsewhere may remove an empty one meanwhile. */
  private async publish(partial: string, key: string): Promise<void> {
    const folders = this.foldersAbove(key);
    for (let attempt = 1; ; attempt++) {
      try {
        await rename(partial, this.pathOf(key));
        break;
      } catch (error) {
        if (codeOf(error) !== "ENOENT" || attempt === ATTEMPTS * folders.length) throw error;
      }
      await this.requireRoot();
      for (const folder of folders.slice(1)) {
        await mkdir(folder, 0o700).catch((error) => {
          if (!["EEXIST", "ENOENT"].includes(codeOf(error) ?? "")) throw error;
        });
      }
    }
    // Whoever made these folders may not have flushed them yet.
    await Promise.all(folders.map((folder) => this.unlessAbsent(syncFolder(folder))));
  }

  /** From the root down. */
  private foldersAbove(key: string): string[] {
    return key.split("/").map((_, depth, segments) => join(this.root, ...segments.slice(0, depth)));
  }

  /** An NFS client remembers for up to a minute that a name was absent, unless the name's folder is opened again. */
  private async lookUp<T>(key: string, work: () => Promise<T>): Promise<T | undefined> {
    const found = await this.unlessAbsent(work());
    if (found !== undefined) return found;
    for (const folder of this.foldersAbove(key)) {
      await using opened = await this.unlessAbsent(open(folder, "r"));
      if (!opened) return undefined;
    }
    return this.unlessAbsent(work());
  }

  private pathOf(key: string): string {
    return join(this.root, checkKey(key));
  }

  /** An unmounted filesystem leaves an empty folder, which must not pass for a store whose objects were deleted. */
  private async requireRoot(): Promise<void> {
    await stat(join(this.root, PARTIAL)).catch((error) => {
      if (!ABSENT.includes(codeOf(error) ?? "")) throw error;
      throw new AenvError("unreachable", "its folder is gone or was emptied. Mount it again, or restart the server");
    });
  }

  private async unlessAbsent<T>(work: Promise<T>): Promise<T | undefined> {
    try {
      return await work;
    } catch (error) {
      if (!ABSENT.includes(codeOf(error) ?? "")) throw error;
      await this.requireRoot();
      return undefined;
    }
  }

  private withTimeout<T>(work: Promise<T>): Promise<T> {
    return withDeadline(work, this.stallMs * DISK_PATIENCE, "the filesystem");
  }

  private async call<T>(verb: string, what: string, work: () => Promise<T>): Promise<T> {
    for (let attempt = 1; ; attempt++) {
      try {
        return await this.withTimeout(work());
      } catch (error) {
        // NFS answers so when another host has replaced the file.
        if (codeOf(error) !== "ESTALE" || attempt === ATTEMPTS) throw this.failure(verb, what, error);
      }
    }
  }

  private failure(verb: string, what: string, error: unknown): AenvError {
    return explain(`Cannot ${verb} ${what} in the store ${this.url}`, error);
  }
}
