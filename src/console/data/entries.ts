/** What history entries say, and where two histories part. */
import { formatBytes } from "../../../cli/output/units.ts";
import { exitOf } from "../../base/exit.ts";
import type { HistoryEntry } from "../../http/api/schemas/history.ts";

/** The SDKs wrap each command in a shell, which is left out. */
export function commandOf({ argv = [] }: HistoryEntry): string {
  const wrapped = /(^|\/)(ba)?sh$/.test(argv[0] ?? "") && argv.length <= 4 && argv.at(-2) === "-c";
  if (wrapped) return argv.at(-1) ?? "";
  return argv.map((word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`)).join(" ");
}

export function durationOf({ time, endedAt }: HistoryEntry): number | undefined {
  return endedAt ? Date.parse(endedAt) - Date.parse(time) : undefined;
}

export function summaryOf(entry: HistoryEntry): string {
  const { path, source, reason } = entry;
  const why = reason ? ` (${reason})` : "";
  const summaries: Record<string, () => string> = {
    command: () => commandOf(entry),
    write: () => `Wrote ${path}, ${formatBytes(entry.size ?? 0)}`,
    mkdir: () => `Made the folder ${path}`,
    move: () => `Moved ${path} to ${entry.to}`,
    remove: () => `Removed ${path}`,
    denied: () => `Was kept from ${entry.host}${entry.port ? `:${entry.port}` : ""}`,
    create: () => `Started from ${source}`,
    fork: () => `Forked from ${source}${entry.step ? ` after step ${entry.step}` : ""}`,
    rollback: () => `Rolled back to ${source}`,
    capture: () => `Captured for a ${entry.purpose}`,
    pause: () => `Paused${why}`,
    resume: () => `Resumed${why}`,
    delete: () => `Ended${why}`,
    gap: () => "Entries are gone here",
  };
  return summaries[entry.type]?.() ?? entry.type;
}

export interface StepPair {
  step: number;
  sides: [HistoryEntry | undefined, HistoryEntry | undefined];
  /** `shared`: it happened once, in an ancestor of both. Otherwise the first respect in which they differ. */
  verdict: "shared" | "same" | "command" | "exit code" | "output" | "one side";
}

function verdictOf(a: HistoryEntry | undefined, b: HistoryEntry | undefined): StepPair["verdict"] {
  if (!a || !b) return "one side";
  if (commandOf(a) !== commandOf(b)) return "command";
  if (exitOf(a) !== exitOf(b)) return "exit code";
  if (a.stdout !== b.stdout || a.stderr !== b.stderr) return "output";
  return (a.inheritedFrom ?? a.sandboxID) === (b.inheritedFrom ?? b.sandboxID) ? "shared" : "same";
}

export function pairSteps(...histories: [HistoryEntry[], HistoryEntry[]]): StepPair[] {
  const [left, right] = histories.map(
    (entries) => new Map(entries.filter(({ type }) => type === "command").map((entry) => [entry.step, entry])),
  );
  const steps = [...new Set([...(left?.keys() ?? []), ...(right?.keys() ?? [])])].sort((a, b) => a - b);
  return steps.map((step) => {
    const sides: StepPair["sides"] = [left?.get(step), right?.get(step)];
    return { step, sides, verdict: verdictOf(...sides) };
  });
}

export function differs({ verdict }: StepPair): boolean {
  return verdict !== "shared" && verdict !== "same";
}
