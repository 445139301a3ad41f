import { mkdir, open, rename, rm } from "node:fs/promises";
import { dirname } from "node:path";
import { stringify } from "smol-toml";
import { explain } from "../../src/base/errors.ts";

/** Replaces the file in one step. At no moment can anyone else read the key. */
export async function saveCredentials(path: string, url: string, apiKey: string, caFile?: string): Promise<void> {
  const temporary = `${path}.${crypto.randomUUID()}`;
  try {
    await mkdir(dirname(path), { recursive: true, mode: 0o700 });
    await using file = await open(temporary, "wx", 0o600);
    await file.writeFile(stringify({ url, api_key: apiKey, ...(caFile && { ca_file: caFile }) }));
    await file.sync();
    await rename(temporary, path);
  } catch (error) {
    await rm(temporary, { force: true }).catch(() => {});
    throw explain(`cannot write ${path}`, error);
  }
}
