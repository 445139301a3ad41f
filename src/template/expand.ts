/** Variable expansion for build steps. Nothing here runs a shell. */
import { AenvError } from "../base/errors.ts";

export type Variables = ReadonlyMap<string, string>;

const NAME = /^(?:[A-Za-z_]\w*|\d+)/;
const MODIFIER = /^:?[-+?]/;
const MAX_DEPTH = 32;
/** Linux allows one argument or variable 128 KiB. */
export const MAX_WORD_BYTES = 131_000;

/** Reads one Dockerfile word from left to right. */
class Word {
  private at = 0;

  constructor(
    private readonly text: string,
    private readonly variables: Variables,
  ) {}

  /** Reads to the end, or past `closer`. Within double quotes, single ones and most backslashes are plain text. */
  read(closer?: string, depth = 0): string {
    if (depth > MAX_DEPTH) throw this.problem("it is nested too deeply");
    const quoted = closer === '"';
    let result = "";
    for (let char = this.text[this.at++]; char !== closer; char = this.text[this.at++]) {
      if (char === undefined) throw this.problem(`a closing ${closer} is missing`);
      if (char === "$") result += this.variable(depth);
      else if (char === "\\") result += this.escaped(quoted);
      else if (char === '"') result += this.read('"', depth + 1);
      else if (char === "'" && !quoted) result += this.literal();
      else result += char;
      if (result.length > MAX_WORD_BYTES) throw this.problem(`it gives more than ${MAX_WORD_BYTES} bytes`);
    }
    return result;
  }

  private escaped(quoted: boolean): string {
    return quoted ? (this.take(/^["$\\]/) ?? "\\") : (this.take(/^./s) ?? "");
  }

  private literal(): string {
    const text = this.take(/^[^']*'/);
    if (text === undefined) throw this.problem("a closing ' is missing");
    return text.slice(0, -1);
  }

  private variable(depth: number): string {
    const braced = this.take(/^\{/);
    const name = this.take(NAME);
    if (!name && !braced) return "$";
    if (!name) throw this.problem("a variable's name is missing");
    const value = this.variables.get(name);
    if (!braced || this.take(/^\}/)) return value ?? "";
    const modifier = this.take(MODIFIER);
    if (!modifier) throw this.problem(`after ${name} comes none of } :- - :+ + :? ?`);
    const word = this.read("}", depth + 1);
    const set = modifier.startsWith(":") ? Boolean(value) : value !== undefined;
    if (modifier.endsWith("+")) return set ? word : "";
    if (!set && modifier.endsWith("?")) throw this.problem(`${name}: ${word || "it must be set"}`);
    return set ? (value as string) : word;
  }

  private take(pattern: RegExp): string | undefined {
    const found = pattern.exec(this.text.slice(this.at))?.[0];
    this.at += found?.length ?? 0;
    return found;
  }

  private problem(why: string): AenvError {
    return new AenvError("invalid", `Cannot expand ${this.text.slice(0, 200)}: ${why}`);
  }
}

/** As in a Dockerfile: removes quotes and backslashes, and expands variables outside single quotes. */
export function expandWord(text: string, variables: Variables): string {
  return new Word(text, variables).read();
}

/** For the SDKs' values, which are plain text but for `$NAME`, `${NAME}`, `${NAME:-x}`, `${NAME:+x}` and `\$`. */
export function expandText(text: string, variables: Variables): string {
  const reference = /\\\$|\$([A-Za-z_]\w*)|\$\{([A-Za-z_]\w*)(?::([-+])([^{}]*))?\}/g;
  let length = text.length;
  return text.replace(reference, (_, bare?: string, braced?: string, modifier?: string, word = "") => {
    const name = bare ?? braced;
    if (!name) return "$";
    const value = variables.get(name) ?? "";
    const result = modifier === (value ? "+" : "-") ? expandText(word, variables) : value;
    length += result.length;
    if (length > 2 * MAX_WORD_BYTES) throw new AenvError("invalid", `The value is over ${MAX_WORD_BYTES} bytes`);
    return result;
  });
}
