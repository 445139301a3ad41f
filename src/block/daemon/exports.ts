import { join } from "node:path";
import { SingleFlight } from "../../base/async.ts";
import { AenvError } from "../../base/errors.ts";
import { Disk } from "../disk.ts";
import { ROOT_NODE } from "../fuse/abi.ts";
import type { ExportedFile, FileTable } from "../fuse/filesystem.ts";
import { idsOf, type LayerPool } from "../layer-pool.ts";
import type { Stack } from "../stack.ts";
import type { ExportRequest } from "./protocol.ts";

interface Export extends ExportedFile {
  readonly device: Disk | Stack;
}

/** The devices that the daemon serves. */
export class Exports implements FileTable {
  private readonly names = new Map<string, Export>();
  private readonly nodes = new Map<number, Export>();
  private readonly adding = new SingleFlight<void>();
  private lastNode: number = ROOT_NODE;

  constructor(
    private readonly pool: LayerPool,
    private readonly mount: string,
    private readonly onError: (error: unknown) => void,
  ) {}

  /** Returns the path to open. */
  async add({ name, layers, size, kind }: ExportRequest): Promise<string> {
    await this.adding.run(name, async () => {
      if (this.names.has(name)) return;
      const device = await (kind === "memory" ? this.pool.acquire(layers, size) : Disk.open(this.pool, layers, size));
      const file = { node: ++this.lastNode, device };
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

  unlink(name: string): void {
    const file = this.names.get(name);
    if (!file) return;
    this.names.delete(name);
    this.nodes.delete(file.node);
    if (file.device instanceof Disk) file.device[Symbol.asyncDispose]().catch(this.onError);
    else this.pool.release(file.device);
  }

  filesInUse(): Record<string, string[]> {
    const entries = [...this.names].map(([name, { device }]) => [
      name,
      device instanceof Disk ? device.files : idsOf(device),
    ]);
    return Object.fromEntries(entries);
  }
}
