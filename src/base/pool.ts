const FIRST_RETRY_MS = 250;
const LONGEST_RETRY_MS = 30_000;

export interface PoolOptions<T> {
  /** How many to keep ready. */
  size: number;
  make(): Promise<T>;
  /** Called for the first failure in a row, and not again until one succeeds. */
  onFailure(error: unknown): void;
}

/** Things that are slow to make, made ahead of need, one at a time. Nothing comes back: each is used once. */
export class WarmPool<T extends AsyncDisposable> implements AsyncDisposable {
  /** Only to look at. */
  readonly ready: T[] = [];
  private filling: Promise<void> | undefined;
  private retry: Timer | undefined;
  private failures = 0;
  private closed = false;

  constructor(private readonly options: PoolOptions<T>) {}

  /** One that is ready, or else a new one. Call `refill` when the urgent work is done. */
  async take(): Promise<T> {
    return this.ready.shift() ?? this.options.make();
  }

  /** Resolves when it is full, or has failed. */
  async refill(): Promise<void> {
    if (this.retry) return;
    this.filling ??= this.fill().finally(() => {
      this.filling = undefined;
    });
    await this.filling;
  }

  async [Symbol.asyncDispose](): Promise<void> {
    this.closed = true;
    await this.filling;
    clearTimeout(this.retry);
    await Promise.all(this.ready.splice(0).map((item) => item[Symbol.asyncDispose]()));
  }

  private async fill(): Promise<void> {
    try {
      while (!this.closed && this.ready.length < this.options.size) {
        this.ready.push(await this.options.make());
        this.failures = 0;
      }
    } catch (error) {
      if (this.failures === 0) this.options.onFailure(error);
      const delay = Math.min(FIRST_RETRY_MS * 2 ** this.failures++, LONGEST_RETRY_MS);
      this.retry = setTimeout(() => {
        this.retry = undefined;
        void this.refill();
      }, delay);
    }
  }
}
