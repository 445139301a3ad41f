/** A timer cannot wait longer than this, so a later deadline fires early and is set again. */
const LONGEST_MS: number = 2 ** 31 - 1;

/** A timer for each ID. */
export class Deadlines {
  private readonly timers = new Map<string, Timer>();
  private closed = false;

  constructor(private readonly onDue: (id: string) => void) {}

  set(id: string, at: number): void {
    this.clear(id);
    if (this.closed) return;
    this.timers.set(id, setTimeout(this.onDue, Math.min(Math.max(at - Date.now(), 0), LONGEST_MS), id));
  }

  clear(id: string): void {
    clearTimeout(this.timers.get(id));
    this.timers.delete(id);
  }

  close(): void {
    this.closed = true;
    for (const id of this.timers.keys()) this.clear(id);
  }
}
