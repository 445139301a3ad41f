import { statSync } from "node:fs";
import { join } from "node:path";
import { SingleFlight } from "../../base/async.ts";
import { AenvError } from "../../base/errors.ts";
import { Disk } from "../disk.ts";
import { ROOT_NODE } from "../fuse/abi.ts";
import type { ExportedFile, FileTable } from "../fuse/filesystem.ts";
import { idsOf, type LayerPool } from "../layer-pool.ts";
import type { Stack } from "../stack.ts";
import { ExportChooser } from "../ublk/chooser.ts";
import { type BlockDevice, Ublk } from "../ublk/ublk.ts";
import type { DaemonSettings, ExportRequest, ExportStatus } from "./protocol.ts";

interface Export extends ExportedFile {
  readonly device: Disk | Stack;
  readonly link?: BlockDevice;
}

/** The devices that the daemon serves. Each has a name in the mount: a file, or a link to its ublk device. */
export class Exports implements FileTable {
  private readonly names = new Map<string, Export>();
  private readonly nodes = new Map<number, Export>();
  private readonly adding = new SingleFlight<void>();
  private readonly closing = new Set<Promise<void>>();
  private readonly chooser: ExportChooser;
  private lastNode: number = ROOT_NODE;

  constructor(
    private readonly pool: LayerPool,
    private readonly mount: string,
    private readonly onError: (error: unknown) => void,
  ) {
    const { folder } = pool;
    this.chooser = new ExportChooser(() => new Ublk(folder.shim, fingerprint(folder.path("")), onError), onError);
  }

  configure(blockExport: DaemonSettings["blockExport"]): void {
    this.chooser.configure(blockExport);
  }

  status(): ExportStatus {
    return { exports: this.filesInUse(), blockExport: this.chooser.current, diskCacheBytes: this.chooser.cachedBytes };
  }

  /** Returns the path to open. */
  async add({ name, layers, size, kind }: ExportRequest): Promise<string> {
    await this.adding.run(name, async () => {
      if (this.names.has(name)) return;
      const device = await (kind === "memory" ? this.pool.acquire(layers, size) : Disk.open(this.pool, layers, size));
      const link = kind === "disk" && device instanceof Disk ? await this.chooser.attach(device) : undefined;
      const file = { node: ++this.lastNode, device, link };
      this.names.set(name, file);
      this.nodes.set(file.node, file);
    });
    return join(this.mount, name);
  }

  byName(name: string): Export | undefined {
    return this.names.get(name);
  }

  byNode(node: number): Export | undefined {
    return this.nodes.get(node);
  }

  disk(name: string): Disk {
    const device = this.names.get(name)?.device;
    if (!(device instanceof Disk)) throw new AenvError("internal", `The storage daemon serves no disk named ${name}`);
    return device;
  }

  async seal(name: string): Promise<string[]> {
    await this.names.get(name)?.link?.drain();
    return this.disk(name).seal();
  }

  unlink(name: string): void {
    const file = this.names.get(name);
    if (!file) return;
    this.names.delete(name);
    this.nodes.delete(file.node);
    const closing = this.release(file).catch(this.onError);
    this.closing.add(closing);
    void closing.then(() => this.closing.delete(closing));
  }

  /** Ends every export. The kernel would keep a ublk device after the daemon has gone. */
  async close(): Promise<void> {
    for (const name of [...this.names.keys()]) this.unlink(name);
    await Promise.all(this.closing);
  }

  private async release({ device, link }: Export): Promise<void> {
    if (!(device instanceof Disk)) return this.pool.release(device);
    await using _disk = device;
    await link?.[Symbol.asyncDispose]();
  }

  private filesInUse(): Record<string, string[]> {
    const entries = [...this.names].map(([name, { device }]) => [
      name,
      device instanceof Disk ? device.files : idsOf(device),
    ]);
    return Object.fromEntries(entries);
  }
}

/** Differs between homes, even those of containers that see theirs at the same path. */
function fingerprint(folder: string): bigint {
  const { dev, ino } = statSync(folder, { bigint: true });
  return Bun.hash.xxHash64(`${dev} ${ino} ${folder}`);
}
