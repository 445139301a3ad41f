import { createHash, randomBytes, timingSafeEqual } from "node:crypto";

const ID_LENGTH = 20;

/** Lower-case letters and digits, starting with a letter, so that an ID is also a host name. */
function idFrom(bytes: Buffer): string {
  const digits = BigInt(`0x${bytes.toString("hex")}`).toString(36);
  return String.fromCharCode(97 + ((bytes[0] ?? 0) % 26)) + digits.padStart(ID_LENGTH, "0").slice(1 - ID_LENGTH);
}

export function isId(text: string): boolean {
  return text.length === ID_LENGTH && /^[a-z][a-z0-9]*$/.test(text);
}

export function randomId(): string {
  return idFrom(randomBytes(32));
}

/** The same ID for the same text, on every host. */
export function derivedId(text: string): string {
  return idFrom(sha256(text));
}

export function randomToken(): string {
  return randomBytes(32).toString("hex");
}

export function sha256(text: string): Buffer {
  return createHash("sha256").update(text).digest();
}

/** Takes the same time however much of the secret was guessed. */
export function secretsMatch(given: string | null | undefined, secret: string): boolean {
  return timingSafeEqual(sha256(given ?? ""), sha256(secret));
}
