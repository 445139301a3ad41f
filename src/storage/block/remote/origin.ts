import type { Shim } from "../../../../native-ffi/shim/shim.ts";
import { AenvError, type ErrorKind, kindOf } from "../../../base/errors.ts";
import type { PeerView } from "../daemon/protocol.ts";
import type { ByteSource } from "../source.ts";
import { type Layout, readLayout } from "./layout.ts";
import { CorruptionError } from "./zfile.ts";

const PERMANENT: readonly ErrorKind[] = ["not_found", "forbidden", "unauthorized", "invalid", "unsupported"];
const MAX_PERMANENT_FAILURES = 3;
const FIRST_PAUSE_MS = 50;
const LONGEST_PAUSE_MS = 5000;

/** How a fetch has fared so far. */
export class RetryState {
  constructor(
    private readonly deadline: number,
    private readonly failures = 0,
    private readonly permanent = 0,
  ) {}

  static within(ms: number): RetryState {
    return new RetryState(performance.now() + ms);
  }

  /** Undefined when it is time to give up. Even a refusal is tried again, since a fresh source may have a fresh token. */
  after(error: unknown): RetryState | undefined {
    const permanent = this.permanent + Number(error instanceof CorruptionError || PERMANENT.includes(kindOf(error)));
    if (permanent >= MAX_PERMANENT_FAILURES || performance.now() >= this.deadline) return undefined;
    return new RetryState(this.deadline, this.failures + 1, permanent);
  }

  pause(): Promise<void> {
    const ms = Math.min(LONGEST_PAUSE_MS, FIRST_PAUSE_MS * 2 ** (this.failures - 1));
    return Bun.sleep(ms * (0.5 + Math.random() / 2));
  }
}

export type RangeReader = (start: number, end: number) => Promise<Buffer>;

/** The other nodes of a cluster. What they cannot give comes `fromStore`, which may also be a registry. */
export interface LayerPeers {
  /** Since the daemon started. */
  readonly fetchedBytes: number;
  readonly failures: number;
  update(view: PeerView): void;
  size(id: string, fromStore: () => Promise<number>): Promise<number>;
  /** Whole chunks of an LSMT file of `size` bytes, at most `MAX_CHUNKS`. */
  read(id: string, start: number, end: number, size: number, fromStore: RangeReader): Promise<Buffer>;
  /** This node's place among the layer's readers, if it is one. */
  rankOf(id: string): Promise<number | undefined>;
  /** Lets the others know that this node's cache has all of a layer. */
  announce(id: string): void;
}

export interface OriginParts {
  id: string;
  find(): Promise<ByteSource>;
  peers(): LayerPeers | undefined;
  /** Of what `find` gives. */
  onFetched(bytes: number): void;
}

/** The far copies of one layer. It asks for its source when no other node helps, and again after a failure. */
export class Origin implements Disposable {
  private readonly closing = new AbortController();
  private source: Promise<ByteSource> | undefined;
  private layout: Promise<Layout> | undefined;

  constructor(
    private readonly shim: Shim,
    private readonly parts: OriginParts,
  ) {}

  get closed(): boolean {
    return this.closing.signal.aborted;
  }

  /** Of the LSMT file. */
  async size(): Promise<number> {
    this.closing.signal.throwIfAborted();
    const fromStore = (): Promise<number> => this.attempt(async (layout) => layout.size);
    return this.parts.peers()?.size(this.parts.id, fromStore) ?? fromStore();
  }

  /** One try at a range of an LSMT file that should have `size` bytes. */
  async read(start: number, end: number, size: number): Promise<Buffer> {
    this.closing.signal.throwIfAborted();
    const fromStore: RangeReader = (from, to) =>
      this.attempt((layout, source) => {
        if (layout.size !== size) throw new CorruptionError(`it has ${layout.size} bytes, and had ${size}`);
        return layout.read(source, from, to);
      });
    return this.parts.peers()?.read(this.parts.id, start, end, size, fromStore) ?? fromStore(start, end);
  }

  [Symbol.dispose](): void {
    this.closing.abort(new AenvError("conflict", "it was closed"));
  }

  private async attempt<T>(work: (layout: Layout, source: ByteSource) => Promise<T>): Promise<T> {
    this.closing.signal.throwIfAborted();
    this.source ??= this.connect();
    const connecting = this.source;
    let layout: Promise<Layout> | undefined;
    let layoutRead = false;
    try {
      const source = await connecting;
      this.layout ??= readLayout(this.shim, source);
      layout = this.layout;
      const ready = await layout;
      layoutRead = true;
      return await work(ready, source);
    } catch (error) {
      if (this.source === connecting) this.source = undefined;
      // Not every table has a checksum, so a bad block may be the fault of a table that arrived damaged.
      if (this.layout === layout && (!layoutRead || error instanceof CorruptionError)) this.layout = undefined;
      throw error;
    }
  }

  private async connect(): Promise<ByteSource> {
    const source = await this.parts.find();
    const read = async (offset: number, length: number): Promise<Buffer> => {
      const bytes = await source.read(offset, length, this.closing.signal);
      this.parts.onFetched(bytes.length);
      if (bytes.length === length) return bytes;
      throw new AenvError("unreachable", `its source sent ${bytes.length} bytes in place of ${length}`);
    };
    return { size: source.size, read };
  }
}
