import { createHash, timingSafeEqual } from "node:crypto";

/**
 * Checks a signed `/files` URL against a sandbox's access token. "expired" is said only of a genuine signature, so
 * anything but "invalid" also tells which sandbox the URL is for.
 */
export function checkSignature(request: Request, accessToken: string): "valid" | "expired" | "invalid" {
  const { pathname, searchParams: query } = new URL(request.url);
  const operation = { GET: "read", HEAD: "read", POST: "write" }[request.method];
  const expiration = query.get("signature_expiration");
  if (!operation || !pathname.endsWith("/files")) return "invalid";
  if (expiration !== null && !/^-?\d{1,16}$/.test(expiration)) return "invalid";

  const fields = [query.get("path") ?? "", operation, query.get("username") ?? "", accessToken];
  if (expiration !== null) fields.push(expiration);
  const digest = createHash("sha256").update(fields.join(":")).digest("base64");
  const expected = Buffer.from(`v1_${digest.replace(/=+$/, "")}`);
  // A `+` that was not percent-encoded arrives as a space.
  const given = Buffer.from((query.get("signature") ?? "").replaceAll(" ", "+"));
  if (given.length !== expected.length || !timingSafeEqual(given, expected)) return "invalid";
  return expiration !== null && Number(expiration) < Math.floor(Date.now() / 1000) ? "expired" : "valid";
}
