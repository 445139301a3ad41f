/** The terminal's other screen, without a cursor, and cutting long lines off. */
const ENTER = "\x1b[?1049h\x1b[?25l\x1b[?7l";
const LEAVE = "\x1b[?7h\x1b[?25h\x1b[?1049l";
const TOP_LEFT = "\x1b[H";
const ERASE_LINE = "\x1b[2K";
const ERASE_BELOW = "\x1b[J";
/** `q`, Ctrl-C and Ctrl-D. */
const QUIT_KEYS: string[] = ["q", "\x03", "\x04"];

/** Takes over the terminal until the user quits, which ends the process and brings back what was there. */
export class Screen {
  private lines: string[] = [];

  constructor() {
    process.stdout.write(ENTER);
    process.on("exit", () => process.stdout.write(LEAVE));
    for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"]) process.on(signal, () => process.exit());
    process.stdout.on("resize", () => this.show(this.lines));
    if (!process.stdin.isTTY) return;
    process.stdin.setRawMode(true).on("data", (typed: Buffer) => {
      if (QUIT_KEYS.some((key) => typed.includes(key))) process.exit();
    });
  }

  show(lines: string[]): void {
    this.lines = lines;
    const room = (process.stdout.rows || 24) - 1;
    const footer = lines.length > room ? `${lines.length - room} more. q quits` : "q quits";
    const shown = [...lines.slice(0, room), footer].map((line) => ERASE_LINE + line);
    process.stdout.write(TOP_LEFT + shown.join("\r\n") + ERASE_BELOW);
  }
}
