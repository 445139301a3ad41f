/** Lets a node start what another has made, before that one has uploaded it. */
import { existsSync } from "node:fs";
import { allFinished, Semaphore } from "../../base/async.ts";
import { AenvError } from "../../base/errors.ts";
import { awaitBorrowed, type Unstored, UnstoredNotes } from "../../storage/sync/unstored.ts";
import type { LocalNode } from "../parts.ts";

const UPLOADS_AT_ONCE = 4;
const CHECKS_AT_ONCE = 8;

export interface LoanParts extends Pick<LocalNode, "db" | "layers" | "objects" | "storeSync"> {
  self: string;
  signal: AbortSignal;
  /** Tells the storage daemon of the borrowed layers. Says whether it can read them. */
  tellDaemon(): Promise<boolean>;
}

export class Loans {
  private readonly lent: UnstoredNotes;
  private readonly borrowed: UnstoredNotes;
  private readonly pins = new Map<string, Disposable>();
  private readonly uploads = new Semaphore(UPLOADS_AT_ONCE);

  /** Comes before the server sweeps its layers, since it pins those that an earlier one lent. */
  constructor(private readonly parts: LoanParts) {
    this.lent = new UnstoredNotes(parts.db, "lent");
    this.borrowed = new UnstoredNotes(parts.db, "borrowed");
    this.keep(Object.keys(this.lent.all()));
  }

  /**
   * On the node that sends a snapshot, which must hold it meanwhile. Says which of its layers the store may lack, for
   * the receiver's `borrow`. This node then keeps its own among them until it has stored them, whatever is deleted.
   */
  async lend(layers: readonly string[]): Promise<Unstored> {
    const { db, self } = this.parts;
    const own = layers.filter((id) => existsSync(this.parts.layers.folder.path(id)));
    const passedOn = layers.map((id) => [id, this.borrowed.makerOf(id)]).filter(([, maker]) => maker);
    const unstored: Unstored = Object.fromEntries(own.map((id) => [id, self]));
    this.keep(own);
    this.lent.add(unstored);
    if (own.length > 0) await db.sync();
    return { ...Object.fromEntries(passedOn), ...unstored };
  }

  /** On the receiver, before it records the snapshot. It must hold the result until then. */
  async borrow(unstored: Unstored = {}): Promise<Disposable> {
    const { layers, self, tellDaemon } = this.parts;
    const foreign = Object.entries(unstored).filter(([, maker]) => maker !== self);
    using held = new DisposableStack();
    if (foreign.length === 0) return held.move();
    held.use(layers.pin(foreign.map(([id]) => id)));
    this.borrowed.add(Object.fromEntries(foreign));
    if (!(await tellDaemon()))
      throw new AenvError("unsupported", "This node's storage daemon is too old to read from other nodes");
    return held.move();
  }

  /** Resolves once the store has every layer that this node has lent so far. */
  async storeLent(): Promise<void> {
    const store = async (id: string): Promise<void> => {
      await this.parts.storeSync.pusher.storeLayers([id]);
      this.lent.remove(id);
      using _pin = this.pins.get(id);
      this.pins.delete(id);
    };
    await allFinished([...this.pins.keys()].map((id) => this.uploads.run(() => store(id))));
  }

  /** Forgets the borrowed layers that the store now has, or that nothing here refers to. */
  async checkBorrowed(): Promise<void> {
    const { layers } = this.parts;
    const checks = new Semaphore(CHECKS_AT_ONCE);
    const check = async (id: string): Promise<void> => {
      if (!layers.isPinned(id) && !layers.isListed(id)) return this.borrowed.remove(id);
      // Whoever needs it stored reports why it is not.
      await awaitBorrowed(this.parts, id, 0).catch(() => undefined);
    };
    await allFinished(Object.keys(this.borrowed.all()).map((id) => checks.run(() => check(id))));
  }

  private keep(ids: string[]): void {
    for (const id of ids) this.pins.getOrInsertComputed(id, () => this.parts.layers.pin([id]));
  }
}
