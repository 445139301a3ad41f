import { Database } from "bun:sqlite";
import { expect } from "bun:test";
import { existsSync, readdirSync } from "node:fs";
import { join } from "node:path";

const list = (folder) => (existsSync(folder) ? readdirSync(folder) : []);

/** What a server that runs no sandbox still has, and nothing refers to. */
export async function debrisOf(server) {
  using db = new Database(join(server.home, "aenv.db"), { readonly: true });
  const column = (query) => db.query(query).values().flat();
  const listed = new Set(column("SELECT layer_id FROM snapshot_layers"));
  const doomed = new Set(list(join(server.home, "store/v1/doomed")));
  const unlisted = [...(await server.layers()).keys()].filter((id) => !listed.has(id));
  const cached = new Set(list(join(server.home, "cache")));
  const found = {
    database: column("PRAGMA integrity_check").filter((line) => line !== "ok"),
    snapshot: column(
      "SELECT id FROM snapshots EXCEPT SELECT snapshot_id FROM tags EXCEPT SELECT snapshot_id FROM sandboxes",
    ),
    layer: unlisted.filter((id) => !cached.has(id)),
    "cached layer": unlisted.filter((id) => cached.has(id)),
    "stored layer": list(join(server.home, "store/v1/layers")).filter((id) => !listed.has(id) && !doomed.has(id)),
    upload: list(join(server.home, "store/~partial")),
    // The store's folders come and go during the search.
    "partial file": (await server.host.sh('find "$1" -name "*.partial" 2>/dev/null || true', server.home))
      .split("\n")
      .filter(Boolean),
    VMM: await server.vmmPids(),
    run: list(join(server.runtime, "runs")).slice((await server.vmmPids({ spare: true })).length),
  };
  return Object.entries(found).flatMap(([kind, items]) => items.map((item) => `${kind} ${item}`));
}

/** Clearing up happens in the background. */
export async function expectNoDebris(server) {
  let debris = await debrisOf(server);
  for (const deadline = Date.now() + 30_000; debris.length > 0 && Date.now() < deadline; await Bun.sleep(50))
    debris = await debrisOf(server);
  expect(debris).toEqual([]);
}
