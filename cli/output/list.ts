import { print } from "./streams.ts";
import { alignColumns, oneLine } from "./text.ts";

export type Format = "table" | "json";
/** A table's headings, each with how to fill its cells. */
export type Columns<Item> = Record<string, (item: Item) => string | number | undefined>;

export function formatOf(asked: Format | undefined): Format {
  return asked ?? (process.stdout.isTTY ? "table" : "json");
}

export function printList<Item>(items: Item[], columns: Columns<Item>, asked: Format | undefined): Promise<void> {
  if (formatOf(asked) === "json") return print(JSON.stringify(items, null, 2));
  return print(tableLines(items, columns).join("\n"));
}

export function tableLines<Item>(items: Item[], columns: Columns<Item>): string[] {
  const rows = items.map((item) => Object.values(columns).map((cell) => oneLine(String(cell(item) ?? "")) || "-"));
  return alignColumns([Object.keys(columns), ...rows]);
}
