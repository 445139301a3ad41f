import { FILES } from "./symbols/files.ts";
import type { word } from "./symbols/kinds.ts";
import { NETWORK } from "./symbols/network.ts";
import { PROCESS } from "./symbols/process.ts";
import { UBLK } from "./symbols/ublk.ts";

/** The functions of the shim, without their `shim_` prefix. */
export const SYMBOLS = { ...FILES, ...NETWORK, ...PROCESS, ...UBLK } as const;

export type SymbolName = keyof typeof SYMBOLS;

type Typed<Kinds, Data> = { -readonly [K in keyof Kinds]: Kinds[K] extends typeof word ? number : Data };

/** The arguments of a checked call, where a string stands for its NUL-terminated bytes. */
export type Arguments<Name extends SymbolName> = Typed<(typeof SYMBOLS)[Name], NodeJS.TypedArray | string>;

/** The functions themselves, which return `-errno`. */
export type RawCalls = {
  [Name in SymbolName]: (...args: Typed<(typeof SYMBOLS)[Name], NodeJS.TypedArray>) => number;
};
