import { type HostMemory, privateBytes } from "./host-memory.ts";

/** What is kept free for the host itself, and for guests that grow faster than they can be paused. */
const RESERVE_SHARE = 0.1;
const SMALLEST_RESERVE: number = 192 << 20;
/** A host that stalls this much is short of memory, whatever it calls available. */
const STALLED_PERCENT = 25;
const FRESH_MS = 100;

function reserveOf(total: number): number {
  return Math.max(total * RESERVE_SHARE, SMALLEST_RESERVE);
}

/** How much more memory guests may really use. What they are configured with does not count. */
export class Budget {
  private used = { bytes: 0, at: Number.NEGATIVE_INFINITY };

  constructor(
    readonly host: () => HostMemory,
    private readonly vmmPids: () => number[],
    /** The operator's cap on what the VMMs hold together. */
    private readonly limit: number | undefined,
  ) {}

  /** `headroom` is negative when memory must be given back, and `urgent` when there is no time to ask guests for it. */
  read(): { headroom: number; urgent: boolean } {
    const { total, available, stalled } = this.host();
    const reserve = reserveOf(total);
    const underLimit = this.limit === undefined ? Number.POSITIVE_INFINITY : this.limit - this.usedBytes();
    // Stalls alone stop new starts, and pause nobody: another program may be their cause.
    const headroom = Math.min(available - reserve, underLimit, stalled > STALLED_PERCENT ? 0 : total);
    return { headroom, urgent: available < reserve / 2 };
  }

  /** The headroom of a host that runs nothing. */
  capacity(): number {
    const { total } = this.host();
    return Math.round(Math.min(total - reserveOf(total), this.limit ?? total));
  }

  /** The next reading counts afresh. */
  changed(): void {
    this.used.at = Number.NEGATIVE_INFINITY;
  }

  private usedBytes(): number {
    if (performance.now() - this.used.at > FRESH_MS) {
      this.used = { bytes: this.vmmPids().reduce((sum, pid) => sum + privateBytes(pid), 0), at: performance.now() };
    }
    return this.used.bytes;
  }
}
