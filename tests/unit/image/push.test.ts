// The registry is real, and checks each token. The service that signs the tokens is a stand-in for Docker Hub's.
import { afterAll, beforeAll, expect, test } from "bun:test";
import { randomBytes, sign, X509Certificate } from "node:crypto";
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { Destination } from "../../../src/storage/image/registry/push.ts";
import { makeCertificates } from "../../support/certificates.ts";
import { digestOf, startRegistry } from "../../support/registry.ts";

const LOGIN = btoa("trainer:a secret");
const folder = mkdtempSync(join(tmpdir(), "tokens-"));
const dockerConfig = process.env.DOCKER_CONFIG ?? "";
/** The actions that the login has in each repository. */
let rights;
let service;
let registry;

function tokenFor(scopes) {
  const access = scopes.map((scope) => {
    const [type, name, actions] = scope.split(":");
    return { type, name, actions: actions.split(",").filter((action) => rights[name]?.includes(action)) };
  });
  const x5c = [new X509Certificate(readFileSync(join(folder, "tokens.crt"))).raw.toString("base64")];
  const claims = { iss: "tokens", aud: "registry", exp: Math.floor(Date.now() / 1000) + 300, access };
  const signed = [{ alg: "ES256", x5c }, claims].map((part) => Buffer.from(JSON.stringify(part)).toString("base64url"));
  const key = { key: readFileSync(join(folder, "tokens.key")), dsaEncoding: "ieee-p1363" };
  return [...signed, sign("sha256", Buffer.from(signed.join(".")), key).toString("base64url")].join(".");
}

beforeAll(async () => {
  await makeCertificates(folder, "tokens");
  service = Bun.serve({
    hostname: "127.0.0.1",
    port: 0,
    fetch: ({ url, headers }) =>
      headers.get("authorization") === `Basic ${LOGIN}`
        ? Response.json({ token: tokenFor(new URL(url).searchParams.getAll("scope")) })
        : new Response(null, { status: 401 }),
  });
  const token = { realm: service.url.href, service: "registry", issuer: "tokens" };
  registry = await startRegistry({ token: { ...token, rootcertbundle: join(folder, "ca.crt") } });
  writeFileSync(join(folder, "config.json"), JSON.stringify({ auths: { [registry.host]: { auth: LOGIN } } }));
  process.env.DOCKER_CONFIG = folder;
});

afterAll(async () => {
  process.env.DOCKER_CONFIG = dockerConfig;
  await Promise.all([registry.stop(), service.stop(true)]);
  rmSync(folder, { recursive: true });
});

/** Whether the blob had to be sent. */
async function push(blob, name, donor = undefined) {
  let sent = false;
  await new Destination(registry.host, name, donor).putBlob(digestOf(blob), async () => {
    sent = true;
    return new Blob([blob]);
  });
  return sent;
}

test("a push with tokens sends a blob once, and takes it from the base's repository if the login may read that", async () => {
  const blob = randomBytes(10_000);
  rights = { base: ["pull", "push"] };
  expect([await push(blob, "base"), await push(blob, "base")]).toEqual([true, false]);
  expect(readFileSync(registry.blobPath(digestOf(blob)))).toEqual(blob);

  rights = { base: ["pull"], mounted: ["pull", "push"] };
  expect([await push(blob, "mounted", "base"), await push(blob, "mounted")]).toEqual([false, false]);

  rights = { copied: ["pull", "push"] };
  expect([await push(blob, "copied", "base"), await push(blob, "copied")]).toEqual([true, false]);
});

test("a login that may only pull is refused", async () => {
  rights = { base: ["pull"] };
  await expect(push(randomBytes(10), "base", "base")).rejects.toThrow("check the name and the credentials");
});
