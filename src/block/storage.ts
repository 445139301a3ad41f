import { unlink } from "node:fs/promises";
import { join } from "node:path";
import { codeOf } from "../base/errors.ts";
import type { DaemonClient } from "./daemon/client.ts";

/** A writable disk that a VMM, or any program, can open at `path`. Disposing drops what was not sealed. */
export interface ExportedDisk extends AsyncDisposable {
  readonly name: string;
  readonly path: string;
  /** Freezes what has been written so far, without copying it, and returns the whole stack. */
  seal(): Promise<string[]>;
  /** Makes every sealed layer durable. */
  persist(): Promise<void>;
}

/** A snapshot's memory as a read-only file. Everyone who maps it shares one copy in the host's page cache. */
export interface ExportedMemory extends Disposable {
  readonly name: string;
  readonly path: string;
}

/** This many memory files that nobody maps stay exported, so that their pages stay cached. */
const IDLE_MEMORIES = 64;

function memoryName(snapshotId: string): string {
  return `memory-${snapshotId}`;
}

/** The server's view of what the storage daemon exports. */
export class Storage {
  /** Users by name, least recently used first. */
  private readonly memories = new Map<string, number>();
  private readonly removing = new Map<string, Promise<void>>();

  constructor(
    private readonly daemon: DaemonClient,
    private readonly mount: string,
  ) {}

  async exportDisk(layers: readonly string[], size: number): Promise<ExportedDisk> {
    const name = `disk-${Bun.randomUUIDv7()}`;
    await this.daemon.call("export", { name, layers, size, writable: true });
    return this.disk(name);
  }

  /** A disk that is exported already. */
  disk(name: string): ExportedDisk {
    return {
      name,
      path: join(this.mount, name),
      seal: () => this.daemon.call("seal", { name }),
      persist: () => this.daemon.call("persist", { name }),
      [Symbol.asyncDispose]: () => this.remove(name),
    };
  }

  async exportMemory(snapshotId: string, layers: readonly string[], size: number): Promise<ExportedMemory> {
    using cleanup = new DisposableStack();
    const memory = cleanup.use(this.holdMemory(snapshotId));
    await this.removing.get(memory.name);
    await this.daemon.call("export", { name: memory.name, layers, size, writable: false });
    cleanup.move();
    return memory;
  }

  /** Counts one more user of a memory file. */
  holdMemory(snapshotId: string): ExportedMemory {
    const name = memoryName(snapshotId);
    const users = this.memories.get(name) ?? 0;
    this.memories.delete(name);
    this.memories.set(name, users + 1);
    const release = (): void => {
      this.memories.set(name, (this.memories.get(name) ?? 1) - 1);
      const idle = [...this.memories].filter(([, count]) => count === 0);
      for (const [oldest] of idle.slice(0, -IDLE_MEMORIES)) this.evict(oldest);
    };
    return { name, path: join(this.mount, name), [Symbol.dispose]: release };
  }

  /** Ends the export of a deleted snapshot's memory. */
  forgetMemory(snapshotId: string): void {
    const name = memoryName(snapshotId);
    if (this.memories.get(name) === 0) this.evict(name);
  }

  /** Each export's name, with the layer files that it needs. */
  async exports(): Promise<Map<string, string[]>> {
    return new Map(Object.entries((await this.daemon.call("status", {})).exports));
  }

  /** Ends every export but these disks and the memory files that are held. */
  async sweep(disks: ReadonlySet<string>): Promise<void> {
    for (const name of (await this.exports()).keys()) {
      if (!disks.has(name) && !this.memories.has(name)) await this.remove(name);
    }
  }

  private evict(name: string): void {
    this.memories.delete(name);
    // If the daemon is gone, so is the export.
    const removal = this.remove(name).catch(() => undefined);
    this.removing.set(name, removal);
    void removal.then(() => this.removing.delete(name));
  }

  private async remove(name: string): Promise<void> {
    await unlink(join(this.mount, name)).catch((error: unknown) => {
      if (codeOf(error) !== "ENOENT" && codeOf(error) !== "ENOTCONN") throw error;
    });
  }
}
