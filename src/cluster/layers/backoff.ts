const FIRST_MS = 5000;
const LONGEST_MS = 300_000;

/** Which nodes are worth asking. One that fails is left alone for twice as long each time, and then asked once. */
export class Backoff {
  private readonly failing = new Map<string, { count: number; until: number; probing: boolean }>();

  constructor(private readonly now: () => number = Date.now) {}

  isResting(node: string): boolean {
    const state = this.failing.get(node);
    return state !== undefined && (state.probing || this.now() < state.until);
  }

  /** Whether to ask it now. If so, `passed` or `failed` must follow. */
  admits(node: string): boolean {
    if (this.isResting(node)) return false;
    const state = this.failing.get(node);
    if (state) state.probing = true;
    return true;
  }

  passed(node: string): void {
    if (this.failing.get(node)?.probing) this.failing.delete(node);
  }

  /** Says whether this began a rest. The requests that were under way together count as one failure. */
  failed(node: string): boolean {
    const { count = 0, until = 0 } = this.failing.get(node) ?? {};
    if (this.now() < until) return false;
    const rest = Math.min(LONGEST_MS, FIRST_MS * 2 ** count);
    this.failing.set(node, { count: count + 1, until: this.now() + rest, probing: false });
    return true;
  }

  /** It has left, or has started again. */
  forget(node: string): void {
    this.failing.delete(node);
  }
}
