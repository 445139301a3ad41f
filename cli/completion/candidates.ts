import { positionalAt } from "../parse/check.ts";
import { type Argument, type Command, type Source, visibleSubcommands } from "../parse/definition.ts";
import { type Found, findCommand } from "../parse/dispatch.ts";
import { scan } from "../parse/scan.ts";

export type Lookup = (source: Source) => Promise<string[]>;

/** A shell puts a candidate on the command line as it is, so one that it would interpret is never offered. */
const PLAIN_WORD: RegExp = /^[\w.:/=@-]+$/;

/** What the last of `words`, which may be empty, could become. */
export async function candidatesFor(root: Command, words: string[], lookup: Lookup): Promise<string[]> {
  const partial = words.at(-1) ?? "";
  const all = await possibilities(await findCommand(root, words.slice(0, -1)), partial, lookup);
  return [...new Set(all)].filter((word) => word.startsWith(partial) && PLAIN_WORD.test(word));
}

async function possibilities({ definition, words }: Found, partial: string, lookup: Lookup): Promise<string[]> {
  const valuesFor = async (arg?: Argument): Promise<string[]> =>
    arg?.options ?? (arg?.complete ? lookup(arg.complete) : []);
  const { flags, positionals, flagsEnded } = scan(definition, words);

  if (!flagsEnded && partial.startsWith("-")) {
    const [given] = scan(definition, [partial]).flags;
    if (given?.value === undefined) return [...definition.flags.map(({ label }) => label), "--help"];
    return (await valuesFor(given.flag)).map((value) => `${given.spelling}=${value}`);
  }
  const last = flags.at(-1);
  if (last?.flag && last.flag.type !== "boolean" && last.value === undefined) return valuesFor(last.flag);
  if (definition.subcommands.length > 0 && words.length === 0) {
    return (await visibleSubcommands(definition)).flatMap(({ names }) => names);
  }
  const values = await valuesFor(positionalAt(definition, positionals.length));
  return values.filter((value) => !positionals.includes(value));
}
