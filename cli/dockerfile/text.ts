import { readFile } from "node:fs/promises";
import { AenvError, codeOf, explain } from "../../src/base/errors.ts";

/** A text file as a Unix editor would have saved it: UTF-16 is decoded, a BOM dropped and CRLF made LF. */
export async function readText(path: string): Promise<string> {
  const bytes = await readFile(path).catch((error) => {
    if (codeOf(error) === "ENOENT") throw new AenvError("not_found", `${path} does not exist; check the path`);
    throw explain(`cannot read ${path}`, error);
  });
  const mark = bytes.toString("hex", 0, 2);
  if (mark === "feff" && bytes.length % 2 === 0) bytes.swap16();
  const text = bytes.toString(mark === "feff" || mark === "fffe" ? "utf16le" : "utf8");
  if (text.includes("\0")) throw new AenvError("invalid", `${path} is not text; save it as UTF-8`);
  return text.replace(/^\ufeff+/, "").replace(/\r+\n?/g, "\n");
}
