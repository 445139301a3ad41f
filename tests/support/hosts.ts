import { Database } from "bun:sqlite";
import { join } from "node:path";
import { parentOf } from "../e2e/block-daemon.ts";
import { localHost } from "./host.ts";
import { sdkOf } from "./sandbox.ts";
import { eventually, TestServer } from "./test-server.ts";

/** A server of a test that has several. `sdk` is the options that point an SDK call at it. */
export async function startHost(env) {
  const server = new TestServer(env);
  await server.start(await localHost());
  return Object.assign(server, {
    sdk: sdkOf(server),
    [Symbol.asyncDispose]: () => server.close(),
  });
}

/** The server and all that it started, and then what a reboot would clear. */
export async function killEverything(server) {
  await server.stop("SIGKILL");
  const daemon = await server.daemonPid();
  const vmms = [...(await server.vmmPids()), ...(await server.vmmPids({ spare: true }))];
  // The keeper before the daemon, which it would replace.
  for (const pid of [...vmms, parentOf(daemon), daemon]) await server.host.sh('kill -KILL "$1" || true', `${pid}`);
  await server.host.sh('umount -l "$1"', server.runtime);
}

/** As a power cut and a dead disk would: every process killed, and the home gone. */
export async function destroyHost(server) {
  await killEverything(server);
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
