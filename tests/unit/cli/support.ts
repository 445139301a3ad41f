import { afterAll } from "bun:test";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";

export const MAIN = join(import.meta.dir, "../../../cli/main.ts");

/** Returns a maker of empty folders, which go when the file's tests end. */
export function useFolders() {
  const parent = mkdtempSync(join(tmpdir(), "aenv-cli-"));
  afterAll(() => rmSync(parent, { recursive: true, force: true }));
  return () => mkdtempSync(join(parent, "t"));
}

/** Runs the CLI from source against a server that answers with `handler`. */
export async function runCli(
  args: string[],
  handler: (request: Request, url: URL) => Response | Promise<Response> = () => new Response(null, { status: 500 }),
  env: Record<string, string> = {},
) {
  const requests: string[] = [];
  await using server = Bun.serve({
    hostname: "127.0.0.1",
    port: 0,
    fetch(request) {
      const url = new URL(request.url);
      requests.push(`${request.method} ${url.pathname}${url.search}`);
      return handler(request, url);
    },
  });
  const child = Bun.spawn([process.execPath, MAIN, ...args], {
    env: { AENV_URL: server.url.origin, AENV_API_KEY: "key", ...env },
    stderr: "pipe",
  });
  const [code, stdout, stderr] = await Promise.all([child.exited, child.stdout.text(), child.stderr.text()]);
  return { code, stdout, stderr, requests };
}
