import { parse, TomlError } from "smol-toml";
import { AenvError } from "./errors.ts";

/** The spaces that come with text copied from a web page. TOML accepts none of them. */
const ODD_SPACES_AROUND_LINES: RegExp = /^[ \t\u00a0\ufeff]*[\u00a0\ufeff]|\u00a0[ \t\u00a0]*$/gm;

/**
 * Reads TOML as people save it: with a byte order mark, any line endings, stray spaces and keys in any letter case.
 * Keys come back in lower case at every depth. Errors name `file` and never quote its text, which may hold a secret.
 */
export function parseToml(text: string, file: string): Record<string, unknown> {
  const source = text.replace(/\r\n?/g, "\n").replace(ODD_SPACES_AROUND_LINES, "");
  const duplicate = (key: string): AenvError =>
    new AenvError("invalid", `${file}, line ${lastLineOf(key, source)}: ${key} is set twice; remove one`);
  try {
    return lowerKeys(parse(source), duplicate) as Record<string, unknown>;
  } catch (error) {
    if (!(error instanceof TomlError)) throw error;
    const [why] = error.message.replace("Invalid TOML document: ", "").split("\n");
    throw new AenvError("invalid", `${file}, line ${error.line}: ${why}; write each setting as key = "value"`);
  }
}

function lowerKeys(value: unknown, duplicate: (key: string) => Error): unknown {
  if (Array.isArray(value)) return value.map((item) => lowerKeys(item, duplicate));
  if (typeof value !== "object" || value === null || value instanceof Date) return value;
  const table = new Map<string, unknown>();
  for (const [key, item] of Object.entries(value)) {
    const lower = key.trim().toLowerCase();
    if (table.has(lower)) throw duplicate(key);
    table.set(lower, lowerKeys(item, duplicate));
  }
  return Object.fromEntries(table);
}

function lastLineOf(key: string, source: string): number {
  const definition = new RegExp(`^[^#]*(?<![\\w-])${RegExp.escape(key)}["']?\\s*[=.\\]]`);
  return source.split("\n").findLastIndex((line) => definition.test(line)) + 1;
}
