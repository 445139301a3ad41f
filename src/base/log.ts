import pino, { type Level, type Logger } from "pino";

export type { Logger };

export interface LogSettings {
  logLevel: Level;
  logFormat: "text" | "json";
}

/** One line, whatever users' text is in it. */
function asText(line: string): string {
  const { time, level, msg, ...fields } = JSON.parse(line) as Record<string, unknown>;
  const pairs = Object.entries(fields).map(([name, value]) => {
    const text = typeof value === "string" && /^[\w./:@-]+$/.test(value) ? value : JSON.stringify(value);
    return ` ${name}=${text}`;
  });
  return `${time} ${String(level).toUpperCase()} ${String(msg).replace(/\p{Cc}+/gu, " ")}${pairs.join("")}\n`;
}

export function createLogger({ logLevel, logFormat }: LogSettings): Logger {
  const options = {
    level: logLevel,
    base: null,
    timestamp: pino.stdTimeFunctions.isoTime,
    formatters: { level: (level: string) => ({ level }) },
  };
  return pino(options, { write: (line: string) => process.stderr.write(logFormat === "json" ? line : asText(line)) });
}
