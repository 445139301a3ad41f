/** One shape for a sandbox, whether it lives or has ended. */
import type { Answer } from "../../../cli/client/routes.ts";

type Listed = Answer<"get", "/v2/sandboxes">[number];
type Past = Answer<"get", "/history">[number];

export type State = "running" | "paused" | "ended";

export interface Row extends Pick<Listed, "origin" | "steps" | "exitCode" | "metadata" | "project"> {
  id: string;
  state: State;
  template: string;
  startedAt: number;
  endedAt?: number;
  unresponsive?: boolean;
}

function common({ sandboxID, templateID, alias, origin, steps, exitCode, metadata, project }: Listed | Past) {
  return { id: sandboxID, template: alias ?? templateID, origin, steps, exitCode, metadata, project };
}

export function liveRow(sandbox: Listed): Row {
  const { state, startedAt, origin, parent, unresponsiveSince } = sandbox;
  const unresponsive = unresponsiveSince !== undefined;
  return { ...common(sandbox), origin: origin ?? parent, state, startedAt: Date.parse(startedAt), unresponsive };
}

export function endedRow(past: Past): Row {
  const [startedAt, endedAt] = [Date.parse(past.createdAt), Date.parse(past.endedAt ?? past.createdAt)];
  return { ...common(past), state: "ended", startedAt, endedAt };
}

export interface RowFilter {
  search: string;
  /** A state, "live", or empty for all. */
  state: string;
  template: string;
  /** Pairs as `key=value`, or keys alone, with commas between them. */
  metadata: string;
}

export function pairsOf(text: string): [key: string, value: string | undefined][] {
  const parts = text.split(/[,\n]/).filter((part) => part.trim());
  return parts.map((part) => {
    const [key = "", ...rest] = part.split("=");
    return [key.trim(), rest.length > 0 ? rest.join("=").trim() : undefined];
  });
}

export function valueIn({ metadata }: Row, key: string): string | undefined {
  return Object.hasOwn(metadata, key) ? metadata[key] : undefined;
}

export function filterRows(rows: Row[], filter: RowFilter): Row[] {
  const [words, pairs] = [filter.search.toLowerCase().split(/\s+/).filter(Boolean), pairsOf(filter.metadata)];
  const hasWords = (row: Row): boolean => {
    const text = [row.id, row.template, row.project, ...Object.entries(row.metadata).map((pair) => pair.join("="))];
    const lower = text.join(" ").toLowerCase();
    return words.every((word) => lower.includes(word));
  };
  return rows.filter(
    (row) =>
      (!filter.state || (filter.state === "live" ? row.state !== "ended" : row.state === filter.state)) &&
      (!filter.template || row.template === filter.template) &&
      pairs.every(([key, value]) =>
        value === undefined ? valueIn(row, key) !== undefined : valueIn(row, key) === value,
      ) &&
      (words.length === 0 || hasWords(row)),
  );
}
