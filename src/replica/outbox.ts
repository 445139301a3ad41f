import { messageOf } from "../base/errors.ts";
import type { Logger } from "../base/log.ts";
import type { Ledger } from "./ledger.ts";
import type { Pusher } from "./push.ts";

const AT_ONCE = 4;
const FIRST_RETRY_MS = 500;
const LONGEST_RETRY_MS = 30_000;

/** Works off what the store is owed. A key that fails waits longer each time, and holds up no other. */
export class Outbox {
  private readonly running = new Map<string, Promise<void>>();
  private readonly failures = new Map<string, { count: number; retryAt: number; message: string }>();
  private queue: string[] = [];

  constructor(
    private readonly ledger: Ledger,
    private readonly pusher: Pusher,
    private readonly signal: AbortSignal,
    private readonly log: Logger,
  ) {}

  /** Why the last try failed: for this key, or else for any. */
  failure(key?: string): string | undefined {
    return (key ? this.failures.get(key) : this.failures.values().next().value)?.message;
  }

  /** Starts on what is due. */
  poll(): void {
    if (this.queue.length === 0) {
      const due = ({ key }: { key: string }): boolean => (this.failures.get(key)?.retryAt ?? 0) <= Date.now();
      this.queue = this.ledger
        .owed()
        .filter(due)
        .map(({ key }) => key)
        .reverse();
    }
    this.advance();
  }

  async idle(): Promise<void> {
    await Promise.all(this.running.values());
  }

  private advance(): void {
    while (this.running.size < AT_ONCE && this.queue.length > 0 && !this.signal.aborted) {
      const key = this.queue.pop() as string;
      if (this.running.has(key)) continue;
      const push = this.pusher.push(key).then(
        () => void this.failures.delete(key),
        (error: unknown) => this.failed(key, messageOf(error)),
      );
      this.running.set(key, push);
      void push.then(() => {
        this.running.delete(key);
        this.advance();
      });
    }
  }

  private failed(key: string, message: string): void {
    if (this.signal.aborted) return;
    if (this.failures.size === 0) this.log.warn(`Cannot store ${key}, and will keep trying: ${message}`);
    const count = this.failures.get(key)?.count ?? 0;
    const retryAt = Date.now() + Math.min(FIRST_RETRY_MS * 2 ** count, LONGEST_RETRY_MS);
    this.failures.set(key, { count: count + 1, retryAt, message });
  }
}
