/** The guests are stand-ins. */
import { Database } from "bun:sqlite";
import { expect, test } from "bun:test";
import { existsSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { standInHost } from "../stand-in/host.ts";
import { allStored } from "../support/hosts.ts";
import { useServer } from "../support/server.ts";
import { eventually } from "../support/test-server.ts";

const server = useServer({ AENV_STORE_GRACE: "2" }, standInHost);

test("a server that has just started tidies the store if that is due, and frees only what nothing lists", async () => {
  const { sandboxID } = (await server.api("POST", "/v2/sandboxes", { templateID: "base" })).body;
  await server.api("POST", `/sandboxes/${sandboxID}/snapshots`, { name: "kept" });
  await server.deleteSandboxes();
  await allStored(server);
  await server.stop();
  const stored = (path) => join(server.home, "store/v1", path);
  const kept = readdirSync(stored("layers"));
  const stray = "01000000-0000-7000-8000-000000000000";
  for (const folder of ["layers", "reads"]) await Bun.write(stored(`${folder}/${stray}`), "left by a lost host");
  {
    using db = new Database(join(server.home, "aenv.db"));
    db.run("REPLACE INTO facts VALUES ('tidied the store at', '1')");
  }
  await server.start();
  await eventually(() => !existsSync(stored(`layers/${stray}`)), "the stray layer to go", 60_000);
  expect([kept.length > 0, existsSync(stored(`reads/${stray}`))]).toEqual([true, false]);
  expect(readdirSync(stored("layers")).sort()).toEqual(kept.sort());
});
