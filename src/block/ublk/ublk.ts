import type { Shim } from "../../../native-ffi/shim/shim.ts";
import { withDeadline } from "../../base/async.ts";
import { explain } from "../../base/errors.ts";
import type { Writable } from "../device.ts";
import { UblkControl } from "./control.ts";
import { blockPath, HostCache } from "./host-cache.ts";
import { Queue, type QueueParts } from "./queue.ts";
import { Ring } from "./ring.ts";

const START_MS = 10_000;

/** A disk as a block device of the host's. Disposing removes the device, and leaves the disk alone. */
export interface BlockDevice extends AsyncDisposable {
  readonly path: string;
  /** Moves what the host has cached into the disk. Fails for good once a write has failed. */
  drain(): Promise<void>;
}

/** Serves disks through the kernel's ublk driver. Make one for a home; it throws if this host cannot. */
export class Ublk {
  private readonly control: UblkControl;
  private readonly cache: HostCache;
  private readonly parts: QueueParts;
  private readonly swept: Promise<void>;

  /** `owner` tells this home's devices from all others. */
  constructor(
    shim: Shim,
    owner: bigint,
    private readonly onError: (error: unknown) => void,
    private readonly startMs: number = START_MS,
  ) {
    this.control = new UblkControl(shim, owner);
    this.cache = new HostCache(shim, onError);
    this.parts = { shim, ring: new Ring(shim), onError, onTransfer: (bytes) => this.cache.count(bytes) };
    this.swept = this.sweep().catch(onError);
  }

  get cachedBytes(): number {
    return this.cache.bytes;
  }

  /** Fails if the device is not up in time. It then never touches the disk. */
  async attach(disk: Writable): Promise<BlockDevice> {
    const expiry = new AbortController();
    const creating = this.create(disk, expiry.signal);
    try {
      return await withDeadline(creating, this.startMs, "starting a device");
    } catch (error) {
      expiry.abort();
      creating.then((late) => late[Symbol.asyncDispose]().then(undefined, this.onError)).catch(() => undefined);
      throw error;
    }
  }

  private async create(disk: Writable, expired: AbortSignal): Promise<BlockDevice> {
    const { control, cache } = this;
    await this.swept;
    await using setup = new AsyncDisposableStack();
    const id = setup.adopt(await control.add(), (added) => control.delete(added));
    await control.setSize(id, disk.size);
    expired.throwIfAborted();
    const queue = setup.use(new Queue(this.parts, id, disk));
    expired.addEventListener("abort", () => queue.refuse());
    setup.defer(() => {
      queue.refuse();
      return control.stop(id);
    });
    await control.start(id, this.startMs);
    setup.use(cache.watch(id));
    const owned = setup.move();
    const drain = async (): Promise<void> => {
      await cache.drop(id);
      if (queue.lost) throw explain("The sandbox's disk lost a write, so it cannot be saved", queue.lost);
    };
    return { path: blockPath(id), drain, [Symbol.asyncDispose]: () => owned.disposeAsync() };
  }

  /** Removes what a daemon that crashed left behind. Only finding those devices holds up new ones. */
  private async sweep(): Promise<void> {
    const leftovers = await this.control.list();
    void (async (): Promise<void> => {
      for (const id of leftovers) await this.control.delete(id).catch(this.onError);
    })();
  }
}
