import { closeSync, existsSync, openSync, readSync } from "node:fs";
import { readMigrationFiles } from "drizzle-orm/migrator";
import { assetPath } from "../base/assets.ts";
import { AenvError } from "../base/errors.ts";

/** Where SQLite's file header keeps `PRAGMA user_version`. */
const USER_VERSION_AT = 60;

/** The version of a home is the number of migrations that its database has had. */
export function currentVersion(): number {
  return readMigrationFiles({ migrationsFolder: assetPath("migrations") }).length;
}

/** It reads the header itself, since SQLite makes files beside a database even to read it. */
export function refuseNewer(path: string): void {
  if (!existsSync(path)) return;
  const version = Buffer.alloc(4);
  const fd = openSync(path, "r");
  readSync(fd, version, 0, version.length, USER_VERSION_AT);
  closeSync(fd);
  if (version.readUInt32BE() > currentVersion()) {
    throw new AenvError("conflict", `${path} was written by a newer aenv. Run that version, or use another home`);
  }
}
