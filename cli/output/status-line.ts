import { createLogUpdate } from "log-update";
import { oneLine } from "./text.ts";

const REDRAW_MS: number = 100;

/** A line on stderr that shows what `describe` says now, and vanishes on disposal. It shows only on a terminal. */
export class StatusLine implements Disposable {
  private readonly draw?: ReturnType<typeof createLogUpdate>;
  private readonly timer?: Timer;

  constructor(describe: () => string) {
    if (!process.stderr.isTTY || process.env.TERM === "dumb") return;
    this.draw = createLogUpdate(process.stderr, { showCursor: true });
    this.timer = setInterval(() => this.draw?.(oneLine(describe())), REDRAW_MS);
  }

  /** Makes room for other output, below which the line then comes back. */
  clear(): void {
    this.draw?.clear();
  }

  [Symbol.dispose](): void {
    clearInterval(this.timer);
    this.clear();
  }
}
