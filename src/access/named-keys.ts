import { eq, or } from "drizzle-orm";
import { AenvError } from "../base/errors.ts";
import { randomId, randomToken, sha256 } from "../base/ids.ts";
import type { Database } from "../db/database.ts";
import { apiKeys } from "../db/schema.ts";
import type { KeyRing } from "./key-ring.ts";

export type NamedKey = typeof apiKeys.$inferSelect;

export const MAX_KEYS = 1000;
const PREFIX_LENGTH = 8;

/** The named keys in the database. A change is in the ring at once, and on disk before it is acknowledged. */
export class NamedKeys {
  constructor(
    private readonly db: Database,
    private readonly ring: KeyRing,
  ) {
    this.publish();
  }

  all(): NamedKey[] {
    return this.db.orm.select().from(apiKeys).orderBy(apiKeys.createdAt, apiKeys.name).all();
  }

  /** The key is in the form that older E2B SDKs insist on, and cannot be read again. */
  async create(name: string): Promise<NamedKey & { key: string }> {
    const others = this.all();
    if (others.some((other) => other.name === name || other.id === name))
      throw new AenvError("conflict", `There is already a key named ${name}. Revoke it, or choose another name`);
    if (others.length >= MAX_KEYS) throw new AenvError("conflict", `There are already ${MAX_KEYS} keys. Revoke some`);
    const key = `e2b_${randomToken()}`;
    const hash = sha256(key).toString("hex");
    const row = { id: randomId(), name, hash, prefix: key.slice(0, PREFIX_LENGTH), createdAt: Date.now() };
    this.db.orm.insert(apiKeys).values(row).run();
    this.publish();
    await this.db.sync();
    return { ...row, key };
  }

  async revoke(idOrName: string): Promise<NamedKey> {
    const matches = or(eq(apiKeys.id, idOrName), eq(apiKeys.name, idOrName));
    const row = this.db.orm.delete(apiKeys).where(matches).returning().get();
    // What was given may be a key, by mistake, so it is not repeated.
    if (!row) throw new AenvError("not_found", "No key has that name or ID. See `aenv key list`");
    this.publish();
    await this.db.sync();
    return row;
  }

  private publish(): void {
    this.ring.load(this.all().map(({ hash }) => hash));
  }
}
