import { Database } from "bun:sqlite";
import { join } from "node:path";
import { localHost } from "./host.ts";
import { PATIENT } from "./sandbox.ts";
import { eventually, TestServer } from "./test-server.ts";

/** A server of a test that has several. `sdk` is the options that point an SDK call at it. */
export async function startHost(env) {
  const server = new TestServer(env);
  await server.start(await localHost());
  return Object.assign(server, {
    sdk: { apiUrl: server.url, sandboxUrl: server.url, apiKey: server.apiKey, ...PATIENT },
    [Symbol.asyncDispose]: () => server.close(),
  });
}

/** As a power cut and a dead disk would: every process killed, and the home gone. */
export async function destroyHost(server) {
  await server.stop("SIGKILL");
  for (const pid of [...(await server.vmmPids()), ...(await server.vmmPids({ spare: true })), await server.daemonPid()])
    process.kill(pid, "SIGKILL");
  await server.host.close();
  server.process = undefined;
}

export function allStored(server) {
  return eventually(async () => (await server.api("GET", "/storage")).body.pendingUploads === 0);
}

/** The manifest behind a name, or of a sandbox's last capture. */
export function manifestOf(server, nameOrId) {
  using db = new Database(join(server.home, "aenv.db"), { readonly: true });
  const ids = `SELECT snapshot_id FROM tags JOIN templates ON id = template_id WHERE name = ?1
    UNION SELECT snapshot_id FROM sandboxes WHERE id = ?1`;
  return JSON.parse(db.query(`SELECT manifest FROM snapshots WHERE id IN (${ids})`).get(nameOrId).manifest);
}
