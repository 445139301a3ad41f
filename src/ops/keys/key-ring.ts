import { createHmac, timingSafeEqual } from "node:crypto";
import { secretsMatch, sha256 } from "../../base/ids.ts";
import type { Owner } from "../../db/project.ts";

/** Whoever has given a key that is in force. */
export interface Caller extends Owner {
  key: string;
  /** If it gave a session's token in place of the key: when that ends. */
  expiresAt?: number;
}

const SESSION_PREFIX = "aenvs_";
const SESSION = /^aenvs_([0-9a-f]{32})_(\d{1,15})_[0-9a-f]{64}$/;
const OWN_SLOT: string = "0".repeat(32);

/** What logs and usage call the server's own key. No named key can be called so. */
export const SERVER_KEY = "(server)";

/** Half of a hash finds a key, and the whole is then compared in constant time. */
function slotOf(hash: Buffer): string {
  return hash.toString("hex", 0, hash.length / 2);
}

/** The keys that this server accepts, as hashes in memory. */
export class KeyRing {
  private readonly own: Buffer;
  private readonly named = new Map<string, { hash: Buffer; caller: Caller }>();

  constructor(private readonly serverKey: string) {
    this.own = sha256(serverKey);
  }

  /** Undefined for anything but a key in force, or a session of one. */
  verify(given: string | null | undefined): Caller | undefined {
    if (given && SESSION.test(given)) return this.verifySession(given);
    const hash = sha256(given ?? "");
    if (timingSafeEqual(hash, this.own)) return { key: SERVER_KEY };
    const known = this.named.get(slotOf(hash));
    return known && timingSafeEqual(hash, known.hash) ? known.caller : undefined;
  }

  /**
   * A token that stands for a caller's key until then, or until that key is revoked. It is signed with the server's key,
   * so every node accepts it, and a backup's hashes cannot make one.
   */
  sessionFor({ key }: Caller, expiresAt: number): string | undefined {
    const slot = key === SERVER_KEY ? OWN_SLOT : this.named.entries().find(([, each]) => each.caller.key === key)?.[0];
    return slot && this.token(slot, expiresAt);
  }

  /** Replaces the named keys. Each hash is a SHA-256, in hex. */
  load(keys: { name: string; hash: string; project?: string | null }[]): void {
    this.named.clear();
    for (const { name, hash: hex, project } of keys) {
      const hash = Buffer.from(hex, "hex");
      this.named.set(slotOf(hash), { hash, caller: { key: name, project: project ?? undefined } });
    }
  }

  private verifySession(given: string): Caller | undefined {
    const [, slot = "", until] = SESSION.exec(given) ?? [];
    const expiresAt = Number(until);
    if (!secretsMatch(given, this.token(slot, expiresAt)) || expiresAt < Date.now()) return undefined;
    const caller = slot === OWN_SLOT ? { key: SERVER_KEY } : this.named.get(slot)?.caller;
    return caller && { ...caller, expiresAt };
  }

  private token(slot: string, expiresAt: number): string {
    const claims = `${SESSION_PREFIX}${slot}_${expiresAt}`;
    return `${claims}_${createHmac("sha256", this.serverKey).update(claims).digest("hex")}`;
  }
}
