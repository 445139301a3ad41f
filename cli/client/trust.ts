import { readFileSync } from "node:fs";
import { AenvError, explain } from "../../src/base/errors.ts";

const CERTIFICATE = /-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----/g;

/** The certificates in a PEM file, each by itself. */
export function readCaFile(path: string): string[] {
  let text: string;
  try {
    text = readFileSync(path, "utf8");
  } catch (error) {
    throw explain(`cannot read the CA file ${path}`, error);
  }
  const found = text.replace(/^[ \t]+|[ \t\r]+$/gm, "").match(CERTIFICATE);
  if (!found) throw new AenvError("invalid", `the CA file ${path} holds no PEM certificate`);
  return found;
}
