import type { Argument, Definition } from "./definition.ts";

export interface GivenFlag {
  spelling: string;
  /** Absent if the command has no such flag. */
  flag?: Argument;
  value?: string;
}

export interface Scanned {
  flags: GivenFlag[];
  positionals: string[];
  /** Whether one more word would be a positional even if it began with a dash. */
  flagsEnded: boolean;
}

/** Sorts a command's words into flags and positionals. It judges nothing, so that completion can use it too. */
export function scan(definition: Definition, words: string[]): Scanned {
  const scanned: Scanned = { flags: [], positionals: [], flagsEnded: false };
  const queue = [...words];
  for (let word = queue.shift(); word !== undefined; word = queue.shift()) {
    if (scanned.flagsEnded || !looksLikeFlag(word)) {
      if (definition.positionals[scanned.positionals.length]?.rest === "command") scanned.flagsEnded = true;
      scanned.positionals.push(word);
    } else if (word === "--") {
      scanned.flagsEnded = true;
    } else {
      const [spelling, attached] = splitFlag(word);
      const flag = definition.flags.find(({ spellings }) => spellings.includes(spelling));
      const takesNext = flag && flag.type !== "boolean" && attached === undefined && !looksLikeFlag(queue[0] ?? "");
      scanned.flags.push({ spelling, flag, value: takesNext ? queue.shift() : attached });
    }
  }
  return scanned;
}

/** A negative number is a value, so that the complaint is about its range. */
function looksLikeFlag(word: string): boolean {
  return /^-\D/.test(word);
}

function splitFlag(word: string): [spelling: string, value: string | undefined] {
  const at = word.indexOf("=");
  return at < 0 ? [word, undefined] : [word.slice(0, at), word.slice(at + 1)];
}
