import { sql } from "drizzle-orm";
import type { Database } from "../db/database.ts";

const noteMounts = (row: string, from = ""): string => `
  INSERT OR IGNORE INTO volume_writers SELECT mount.value ->> 'volumeId', ${row}.id
  FROM ${from} json_each(${row}.settings, '$.volumeMounts') AS mount
  WHERE instr(${row}.settings, '"volumeMounts"') AND mount.value ->> 'access' = 'write'`;
const FORGET = "DELETE FROM volume_writers WHERE sandbox_id = old.id";
const SETUP: string[] = [
  "CREATE TEMP TABLE volume_writers (volume_id TEXT, sandbox_id TEXT, PRIMARY KEY (volume_id, sandbox_id)) WITHOUT ROWID",
  "CREATE INDEX temp.volume_writers_by_sandbox ON volume_writers (sandbox_id)",
  noteMounts("sandboxes", "sandboxes,"),
  `CREATE TEMP TRIGGER writer_added AFTER INSERT ON sandboxes BEGIN ${noteMounts("new")}; END`,
  `CREATE TEMP TRIGGER writer_changed AFTER UPDATE OF settings ON sandboxes BEGIN ${FORGET}; ${noteMounts("new")}; END`,
  `CREATE TEMP TRIGGER writer_removed AFTER DELETE ON sandboxes BEGIN ${FORGET}; END`,
];

/** An index of the volumes that sandboxes' rows mount for writing. It is in memory, and triggers keep it true. */
export class Writers {
  constructor(private readonly db: Database) {
    for (const statement of SETUP) db.orm.run(sql.raw(statement));
  }

  all(): [volumeId: string, sandboxId: string][] {
    return this.db.orm.values<[string, string]>(sql`SELECT volume_id, sandbox_id FROM volume_writers`);
  }

  has(volumeId: string, sandboxId: string): boolean {
    const pair = sql`SELECT 1 FROM volume_writers WHERE volume_id = ${volumeId} AND sandbox_id = ${sandboxId}`;
    return this.db.orm.values(pair).length > 0;
  }

  of(volumeId: string): string | undefined {
    return this.db.orm.values<[string]>(
      sql`SELECT sandbox_id FROM volume_writers WHERE volume_id = ${volumeId}`,
    )[0]?.[0];
  }
}
