import { LRUCache } from "lru-cache";
import type { Shim } from "../../../../native-ffi/shim/shim.ts";
import { withDeadline } from "../../../base/async.ts";
import { AenvError } from "../../../base/errors.ts";
import type { CacheUsage, Traffic } from "../daemon/protocol.ts";
import type { LayerData } from "../layer.ts";
import type { LayerCache } from "../layer-pool.ts";
import type { ReadGate } from "../read-gate.ts";
import { type ByteSource, isForeign } from "../source.ts";
import { Cache } from "./cache.ts";
import type { CacheFile } from "./cache-file.ts";
import { CachedLayer } from "./cached-layer.ts";
import { type LayerPeers, Origin, RetryState } from "./origin.ts";

const OPEN_PATIENCE_MS = 2000;
const OPEN_DEADLINE_MS = 30_000;
const PLAIN_ID: RegExp = /^[\w-]{1,64}$/;

export interface RemoteOptions {
  cacheBytes: number;
  sourceOf(id: string): Promise<ByteSource>;
}

export interface OpenLayer extends LayerData {
  /** As it was when the layer was opened. */
  readonly file: CacheFile;
  relay(chunk: number): Promise<Buffer>;
}

/** A layer that is open, or being opened. */
interface Use {
  readonly id: string;
  readonly origin: Origin;
  layer?: CachedLayer;
  users: number;
  dropped: boolean;
}

/** Layers in the store or a registry, read on demand through a bounded cache in `folder`, which it owns. */
export class RemoteLayers implements LayerCache {
  /** In a cluster. */
  peers: LayerPeers | undefined;
  private readonly cache: Cache;
  /**
   * The bytes that missed reads asked for, kept in memory for a moment. A repeated read finds them here when the cache
   * has evicted them already or had no room, so it gets on however small or busy the cache is.
   */
  private readonly missedReads = new LRUCache<string, Buffer>({
    maxSize: 64 << 20,
    sizeCalculation: (data) => data.length,
    ttl: 5000,
    ttlAutopurge: true,
  });
  /** Chunks that were fetched for other nodes. A full cache has no room for them, and more nodes are about to ask. */
  private readonly relayed = new LRUCache<string, Buffer>({
    maxSize: 128 << 20,
    sizeCalculation: (data) => data.length,
    ttl: 30_000,
    ttlAutopurge: true,
  });
  private readonly uses = new Map<string, Use>();
  private options: RemoteOptions | undefined;
  private readonly fetched = { store: 0, registry: 0 };
  private closing: Promise<void> | undefined;

  constructor(
    private readonly shim: Shim,
    folder: string,
    onError: (error: unknown) => void,
    gates: readonly ReadGate[] = [],
  ) {
    this.cache = new Cache(shim, folder, onError, gates);
  }

  /** Until the first call nothing is fetched or evicted. */
  configure(options: RemoteOptions): void {
    this.options = options;
    this.cache.limit = options.cacheBytes;
    this.cache.trim();
  }

  async open(id: string): Promise<OpenLayer> {
    using held = new DisposableStack();
    const use = this.hold(id, held);
    if (use.layer) return handleOf(use.layer, held.move());
    const file = this.cache.find(nameOf(id));
    // Without the layer's index the opener is about to need the source, and must not wait long for it.
    if (file?.hasIndex()) return handleOf(this.attach(use, file), held.move());
    if (file) this.cache.release(file);
    const size = await withDeadline(sizeOf(use.origin), OPEN_DEADLINE_MS, "Reaching its source");
    this.refuseIfClosed();
    return handleOf(use.layer ?? this.attach(use, this.fileOf(nameOf(id), size)), held.move());
  }

  /**
   * Takes the whole file of a layer that is now in the store. Whoever reads that file directly would take a hole for
   * zeroes, so nothing of it is evicted unless `redirect` succeeds in having them all open the layer here.
   */
  async moveIn(id: string, path: string, redirect: () => Promise<unknown>): Promise<void> {
    using held = new DisposableStack();
    const use = this.hold(id, held);
    const file = this.cache.moveIn(nameOf(id), path);
    use.dropped = false;
    if (use.layer) use.layer.replace(file);
    else this.attach(use, file);
    await redirect();
    this.cache.admit(file);
    this.peers?.announce(id);
  }

  /** Removes a layer from the cache, once nobody has it open. */
  drop(id: string): void {
    const use = this.uses.get(id);
    if (use) use.dropped = true;
    else this.cache.remove(nameOf(id));
  }

  /** Of its chunks, if the cache has any. */
  statesOf(id: string): Uint8Array | undefined {
    return this.cached(id)?.states;
  }

  /** What the cache has of a layer, which need not be open. */
  cached(id: string): CacheFile | undefined {
    return this.cache.peek(nameOf(id));
  }

  usage(): CacheUsage {
    const fetchedBytes = Object.values(this.fetchedBySource()).reduce((sum, bytes) => sum + bytes);
    return { bytes: this.cache.bytes, limit: this.options?.cacheBytes ?? 0, fetchedBytes };
  }

  fetchedBySource(): Traffic["fetchedBytes"] {
    return { ...this.fetched, peer: this.peers?.fetchedBytes ?? 0 };
  }

  /** Closes every layer, and leaves the cache for the next start. */
  close(): Promise<void> {
    for (const use of this.uses.values()) this.end(use);
    this.missedReads.clear();
    this.relayed.clear();
    this.closing ??= this.cache.close();
    return this.closing;
  }

  private refuseIfClosed(): void {
    if (this.closing) throw new AenvError("conflict", "The storage daemon is stopping. Try again");
  }

  /** Counts one more user, until `held` is disposed of. */
  private hold(id: string, held: DisposableStack): Use {
    this.refuseIfClosed();
    const use = this.uses.getOrInsertComputed(id, () => ({ id, origin: this.originOf(id), users: 0, dropped: false }));
    use.users++;
    held.defer(() => {
      if (--use.users === 0 && this.uses.get(id) === use) this.end(use);
    });
    return use;
  }

  private originOf(id: string): Origin {
    const find = async (): Promise<ByteSource> => {
      if (!this.options) throw new AenvError("unreachable", "no server has said yet where the store is");
      return this.options.sourceOf(id);
    };
    const onFetched = (bytes: number): void => {
      this.fetched[isForeign(id) ? "registry" : "store"] += bytes;
    };
    return new Origin(this.shim, { id, find, peers: () => this.peers, onFetched });
  }

  private fileOf(name: string, size: number): CacheFile {
    const file = this.cache.find(name);
    if (file?.size === size) return file;
    if (file) this.cache.release(file);
    this.cache.remove(name);
    return this.cache.create(name, size);
  }

  private attach(use: Use, file: CacheFile): CachedLayer {
    use.layer = new CachedLayer(use.id, file, use.origin, this.cache, this.missedReads, this.relayed);
    return use.layer;
  }

  private end(use: Use): void {
    this.uses.delete(use.id);
    use.origin[Symbol.dispose]();
    use.layer?.[Symbol.dispose]();
    if (use.dropped) this.cache.remove(nameOf(use.id));
  }
}

function handleOf(layer: CachedLayer, held: DisposableStack): OpenLayer {
  return {
    size: layer.size,
    file: layer.file,
    read: layer.read.bind(layer),
    relay: layer.relay.bind(layer),
    [Symbol.dispose]: () => held.dispose(),
  };
}

/** Whether it can be the name of a file. */
export function isPlainId(id: string): boolean {
  return PLAIN_ID.test(id);
}

/** A store layer's file has its ID for a name. A foreign ID is too long for that, and has slashes. */
function nameOf(id: string): string {
  return isPlainId(id) ? id : `oci.${Bun.SHA256.hash(id, "hex")}`;
}

async function sizeOf(origin: Origin): Promise<number> {
  for (let retries: RetryState | undefined = RetryState.within(OPEN_PATIENCE_MS); ; await retries.pause()) {
    try {
      return await origin.size();
    } catch (error) {
      retries = retries.after(error);
      if (!retries || origin.closed) throw error;
    }
  }
}
