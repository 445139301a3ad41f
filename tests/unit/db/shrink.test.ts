import { Database as Sqlite } from "bun:sqlite";
import { expect, test } from "bun:test";
import { statSync } from "node:fs";
import { Database } from "../../../src/db/database.ts";
import { facts } from "../../../src/db/schema.ts";
import { shim } from "../../support/shim.ts";
import { eventually } from "../../support/test-server.ts";
import { scratchDatabase } from "./support.ts";

const MiB = 2 ** 20;

test("the file gets smaller after rows are deleted, also if 0.1.0 made it", async () => {
  using scratch = scratchDatabase();
  const path = `${scratch.path}.old`;
  for (let row = 0; row < 300; row++) scratch.write(100);
  scratch.db.orm.run(`VACUUM INTO '${path}'`);
  {
    using old = new Sqlite(path);
    old.run("PRAGMA auto_vacuum = NONE; VACUUM");
  }
  using db = new Database(shim, path);
  expect([statSync(path).size > 29 * MiB, db.orm.select().from(facts).all().length]).toEqual([true, 300]);
  db.orm.run("DELETE FROM facts WHERE name <> '7'");
  await eventually(() => statSync(path).size < 6 * MiB, "the file to shrink", 30_000);
  expect(db.orm.select().from(facts).all()).toEqual([{ name: "7", value: "x".repeat(100 << 10) }]);
}, 60_000);
