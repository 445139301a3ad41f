import stripAnsi from "strip-ansi";

export { formatBytes, formatMiB } from "../../../cli/output/units.ts";

export function formatCount(count: number): string {
  return count.toLocaleString("en");
}

export function plural(count: number, one: string, many = `${one}s`): string {
  return `${formatCount(count)} ${count === 1 ? one : many}`;
}

export function formatMs(ms: number): string {
  if (ms < 1000) return `${Math.round(ms)} ms`;
  return ms < 120_000 ? `${(ms / 1000).toFixed(1)} s` : `${Math.round(ms / 60_000)} min`;
}

export function formatClock(time: string | number): string {
  return new Date(time).toLocaleTimeString("en-GB");
}

/** A guest's text, without its colours, and with a mark for each character that could hide or reorder the rest. */
export function plain(text: string): string {
  return stripAnsi(text)
    .replace(/\r\n?/g, "\n")
    .replace(/[^\P{Cc}\n\t]|\p{Bidi_Control}/gu, "\ufffd");
}

export function oneLine(text: string): string {
  return plain(text.slice(0, 400)).replace(/\s*\n\s*/g, " ↵ ");
}
