import { parseRange, type Range } from "./addresses.ts";

/** What the operator lets guests reach, although it is private. */
export interface Opening extends Range {
  port?: number;
}

export function parseOpening(text: string): Opening {
  const [, where = "", port] = /^([^:]*)(?::(\d{1,5}))?$/.exec(text) ?? [];
  const range = parseRange(where);
  if (!range || Number(port) > 65535) throw new Error("CIDR ranges and address:port pairs, such as 10.1.0.0/16");
  return port ? { ...range, port: Number(port) } : range;
}
