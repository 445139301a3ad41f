import { afterAll, beforeAll, expect, test } from "bun:test";
import { once } from "node:events";
import { chmodSync, copyFileSync, existsSync, mkdtempSync, readFileSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { connect } from "node:tls";
import { makeCertificates } from "../support/certificates.ts";
import { freePort, localHost, sh } from "../support/host.ts";
import { startRegistry } from "../support/registry.ts";
import { tarOf } from "../support/tar.ts";
import { eventually, TestServer } from "../support/test-server.ts";

const folder = mkdtempSync(join(tmpdir(), "tls "));
const file = (name) => join(folder, name);
const install = (cert, key = cert) => {
  copyFileSync(file(`${cert}.crt`), file("live.crt"));
  copyFileSync(file(`${key}.key`), file("live.key"));
};

class TlsServer extends TestServer {
  override get url() {
    return `https://${this.host.address}`;
  }
}

const AWS = { AWS_ACCESS_KEY_ID: "AKIAFORTHISTESTONLY", AWS_SECRET_ACCESS_KEY: crypto.randomUUID() };
const tlsFiles = { AENV_TLS_CERT: file("live.crt"), AENV_TLS_KEY: file("live.key") };
const server = new TlsServer({ ...tlsFiles, ...AWS, AENV_LOG_LEVEL: "debug", AENV_SPARE_VMS: "0" });
/** Every secret that the tests come by. The last ones look for them. */
const secrets = [server.apiKey, AWS.AWS_SECRET_ACCESS_KEY];
const plainFetch = fetch;
let ca;
let sandbox;

const cli = (args, env = {}) => server.cli(args, { env: { AENV_CA_FILE: file("ca.crt"), ...env } });
const inGuest = async (script) => (await cli(["exec", "-u", "root", sandbox.sandboxID, "bash", "-c", script])).stdout;
const routing = (port) => ({ "e2b-sandbox-id": sandbox.sandboxID, "e2b-sandbox-port": `${port}` });
const statusWith = async (key, path = "/v2/sandboxes") =>
  (await server.api("GET", path, undefined, { "x-api-key": key })).status;

async function newConnection() {
  const socket = connect({ host: "127.0.0.1", port: Number(new URL(server.url).port), ca });
  await once(socket, "secureConnect");
  return socket;
}

async function servedName() {
  const socket = await newConnection();
  const name = socket.getPeerCertificate().subject.CN;
  socket.destroy();
  return name;
}

/** The status line that answers these very bytes. */
async function statusLine(request) {
  const socket = await newConnection();
  socket.write(request);
  const [answer] = await once(socket, "data");
  socket.destroy();
  return `${answer}`.split("\r\n")[0];
}

async function hangUp(target, words) {
  const from = target.log.length;
  await target.process.kill("SIGHUP");
  await eventually(() => target.log.includes(words, from), words, 60_000);
}

/** Answers one WebSocket handshake, greets when the file `go` appears, and stays. Other requests get their headers. */
const GUEST_SERVER = String.raw`#!/bin/bash
while read -r line && [[ $line != $'\r' ]]; do
  head+=$line$'\n'
  [[ $line == Sec-Web[Ss]ocket-Key:* ]] && key=$(echo "$line" | cut -d' ' -f2 | tr -d '\r')
done
[[ $key ]] || exec printf 'HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n%s' "$head"
accept=$(printf %s "$key"258EAFA5-E914-47DA-95CA-C5AB0DC85B11 | sha1sum | cut -c-40 | xxd -r -p | base64)
printf 'HTTP/1.1 101 OK\r\nUpgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Accept: %s\r\n\r\n' "$accept"
until [[ -e /tmp/go ]]; do sleep 0.2; done
printf '\x81\x05hello'
cat >/dev/null`;

beforeAll(async () => {
  await makeCertificates(folder, "first", "second");
  install("first");
  ca = readFileSync(file("ca.crt"), "utf8");
  globalThis.fetch = Object.assign((url, init) => plainFetch(url, { ...init, tls: { ca } }), plainFetch);
  const host = await localHost();
  // As `mkdir` would have made it.
  chmodSync(host.home, 0o755);
  await server.start(host);
  const settings = { templateID: "base", timeout: 1800, network: { allowPublicTraffic: false } };
  sandbox = (await server.api("POST", "/sandboxes", settings)).body;
  secrets.push(sandbox.envdAccessToken, sandbox.trafficAccessToken);
  writeFileSync(file("serve"), GUEST_SERVER, { mode: 0o755 });
  expect(await cli(["upload", sandbox.sandboxID, file("serve"), "/tmp/"])).toMatchObject({ code: 0 });
  await inGuest("nc -ll -p 3000 -e /tmp/serve </dev/null &>/dev/null &");
}, 900_000);
afterAll(() => server.close().finally(() => (globalThis.fetch = plainFetch)), 300_000);

const toGuest = (headers = {}) => ({
  ...routing(3000),
  "e2b-traffic-access-token": sandbox.trafficAccessToken,
  ...headers,
});

test("a named key is shown once, stored hashed, manages no keys, and is revoked at once and for good", async () => {
  const [kept, doomed] = await Promise.all(
    ["ci", "ada@laptop"].map(async (name) => (await cli(["key", "create", name])).stdout.trim()),
  );
  secrets.push(kept, doomed);
  expect(kept).toMatch(/^e2b_[0-9a-f]{64}$/);
  expect([await statusWith(kept), await statusWith(doomed), await statusWith(`${kept}0`)]).toEqual([200, 200, 401]);
  const listed = JSON.parse((await cli(["key", "list"])).stdout);
  const fields = { id: expect.any(String), createdAt: expect.any(String) };
  expect(listed).toContainEqual({ ...fields, name: "ci", prefix: kept.slice(0, 8) });
  expect(await sh('cat "$1"/aenv.db*', server.home)).not.toContain(kept.slice(8));

  for (const words of [["list"], ["create", "mine"], ["revoke", "ci"]]) {
    const refused = await cli(["key", ...words], { AENV_API_KEY: doomed });
    expect(refused).toMatchObject({ code: 1, stderr: expect.stringContaining("Only the server's own key") });
  }
  expect((await server.api("POST", "/api-keys", { name: "ci" })).status).toBe(409);
  expect((await server.api("POST", "/api-keys", { name: "two words" })).status).toBe(400);

  const revoked = await cli(["key", "revoke", kept, "ada@laptop"]);
  expect(revoked).toMatchObject({ code: 1, stderr: "aenv: No key has that name or ID. See `aenv key list`\n" });
  expect([await statusWith(kept), await statusWith(doomed)]).toEqual([200, 401]);
  await server.restart("SIGKILL");
  expect([await statusWith(kept), await statusWith(doomed)]).toEqual([200, 401]);
});

test("no spelling of a path or a host makes a route that needs the key look like one that does not", async () => {
  for (const host of ["a", "abc", "localhost", "a/health#", "a/uploads", "localhost/uploads/.."]) {
    for (const path of ["/uploads/sandboxes", "/volumecontent/api-keys", "/uploads/../sandboxes", "/sandboxes"]) {
      const line = await statusLine(`GET ${path} HTTP/1.1\r\nHost: ${host}\r\n\r\n`);
      expect([host, path, line]).toEqual([host, path, expect.not.stringContaining(" 200 ")]);
    }
  }
  expect(await statusLine(`GET /sandboxes HTTP/1.1\r\nHost: a\r\nX-API-Key: ${server.apiKey}\r\n\r\n`)).toContain(
    "200",
  );
});

test("a body that is too large is refused before it is sent", async () => {
  const announce = (line, size, header = "") =>
    statusLine(`${line} HTTP/1.1\r\nHost: localhost\r\nContent-Length: ${size}\r\n${header}\r\n`);
  expect(await announce("PATCH /volumecontent/v/path", 20_000)).toContain("413");
  expect(await announce("POST /sandboxes", 5 << 20, `X-API-Key: ${server.apiKey}\r\n`)).toContain("413");
  expect(await announce("POST /sandboxes", 1 << 20)).toContain("401");
  expect(await announce("PUT /uploads/0123456789", 1 << 30, "Content-Type: application/json\r\n")).toContain("403");
});

test("the E2B SDK works over HTTPS with a named key, and the URLs that it is given are HTTPS", async () => {
  const { key } = (await server.api("POST", "/api-keys", { name: "sdk" })).body;
  const env = { ...server.sdkEnv, E2B_API_KEY: key, E2B_VOLUME_API_URL: server.url, PATH: process.env.PATH };
  const child = Bun.spawn(["node", join(import.meta.dir, "access-sdk.cjs"), sandbox.sandboxID], {
    env: { ...env, NODE_EXTRA_CA_CERTS: file("ca.crt") },
  });
  const seen = JSON.parse(await child.stdout.text());
  expect(seen).toMatchObject({ stdout: "over TLS", signed: "over TLS", kept: "in a volume" });
  const upload = (await server.api("GET", "/templates/base/files/0123456789")).body;
  for (const url of [seen.url, upload.url]) {
    expect(url).toStartWith(`${server.url}/`);
    secrets.push(new URL(url).searchParams.get("signature"));
  }
  secrets.push(key, seen.volumeToken);
});

test("the CLI trusts a CA from a variable or from `aenv auth`, for every kind of call", async () => {
  const id = sandbox.sandboxID;
  const env = { AENV_CA_FILE: "", XDG_CONFIG_HOME: folder };
  expect((await cli(["list"], env)).stderr).toMatch(/cannot trust the certificate .* AENV_CA_FILE/);
  expect((await cli(["list"], { AENV_CA_FILE: file("first.key") })).stderr).toContain("holds no PEM certificate");
  expect((await cli(["list"], { AENV_URL: server.host.address })).stderr).toContain("give an https:// URL");
  const auth = ["auth", "--url", server.url, "--ca-file", "ca.crt"];
  expect(await server.cli(auth, { env, cwd: folder, stdin: server.apiKey })).toMatchObject({ code: 0 });

  const saved = { ...env, AENV_URL: "", AENV_API_KEY: "" };
  expect((await cli(["exec", id, "echo", "hi"], saved)).stdout).toBe("hi\n");
  expect(await cli(["download", id, "/tmp/serve", file("back")], saved)).toMatchObject({ code: 0 });
  expect((await cli(["doctor"], saved)).stdout).toContain(`answers at ${server.url}`);
  // Only the server can say this, once it has the upload.
  writeFileSync(file("empty.tar"), Buffer.alloc(1024));
  expect((await cli(["pull", file("empty.tar")], saved)).stderr).toContain("no index.json");
});

test("SIGHUP takes a new certificate, keeps the old one over a bad pair, and cuts no stream or WebSocket", async () => {
  await eventually(async () => (await fetch(server.url, { headers: toGuest() })).ok);
  const socket = new WebSocket(server.url.replace("https", "wss"), { headers: toGuest(), tls: { ca } });
  await once(socket, "open");
  const greeting = once(socket, "message");
  const stream = inGuest("touch /tmp/ready; echo before; until [ -e /tmp/go ]; do sleep 0.2; done; echo after");
  await eventually(() => inGuest("ls /tmp/ready"));

  install("second", "first");
  await hangUp(server, `Keeping the old TLS certificate: ${file("live.key")} is not the key`);
  expect(await servedName()).toBe("first");
  install("second");
  await hangUp(server, "Reloaded the TLS certificate");
  expect(await servedName()).toBe("second");

  await inGuest("touch /tmp/go");
  expect([await stream, (await greeting)[0].data]).toEqual(["before\nafter\n", "hello"]);
  socket.close();
});

test("a fork has tokens of its own, and no credential of ours reaches a guest", async () => {
  const [{ sandbox: child }] = (await server.api("POST", `/sandboxes/${sandbox.sandboxID}/fork`, {})).body;
  const tokens = [child.envdAccessToken, child.trafficAccessToken];
  expect(new Set([...tokens, sandbox.envdAccessToken, sandbox.trafficAccessToken]).size).toBe(4);
  secrets.push(...tokens);
  const asParent = async (port, headers) =>
    (
      await fetch(`${server.url}/envs`, {
        headers: { ...toGuest(headers), ...routing(port), "e2b-sandbox-id": child.sandboxID },
      })
    ).status;
  expect(await asParent(49983, { "x-access-token": sandbox.envdAccessToken })).toBe(401);
  expect(await asParent(3000, {})).toBe(403);

  const { key } = (await server.api("POST", "/api-keys", { name: "proxy" })).body;
  secrets.push(key);
  const echo = async (headers) => (await fetch(server.url, { headers: toGuest(headers) })).text();
  const envs = await fetch(`${server.url}/envs`, { headers: { "x-access-token": sandbox.envdAccessToken } });
  const seen = [
    await echo({ "x-api-key": key, "x-access-token": child.envdAccessToken, authorization: `Bearer ${key}` }),
    await echo({ "x-api-key": `${server.apiKey}, ${server.apiKey}`, authorization: "Bearer the-app's" }),
    await envs.text(),
    await inGuest("env; cat /proc/cmdline /proc/1/environ; wget -qO- localhost:49983"),
  ].join("\n");
  for (const words of ["X-Forwarded-Proto: https", "Bearer the-app's", '"E2B_SANDBOX_ID"', "E2B_SANDBOX=true"]) {
    expect(seen).toContain(words);
  }
  expect(secrets.filter((secret) => seen.includes(secret))).toEqual([]);
  await server.api("POST", `/sandboxes/${child.sandboxID}/pause`, {});
  await eventually(async () => (await server.api("GET", `/sandboxes/${child.sandboxID}`)).body.stored);
});

test("no secret is in a log, an error or a VMM's environment, and other users can read nothing of worth", async () => {
  await using registry = await startRegistry({ credentials: { username: "ada", password: "right" } });
  const fromImageRegistry = { type: "registry", username: "ada", password: crypto.randomUUID() };
  secrets.push(fromImageRegistry.password, btoa(`ada:${fromImageRegistry.password}`));
  const { templateID, buildID } = (await server.api("POST", "/v3/templates", { name: "locked" })).body;
  const build = `/templates/${templateID}/builds/${buildID}`;
  await server.api("POST", `/v2${build}`, { fromImage: `${registry.host}/app`, fromImageRegistry });
  const failed = await eventually(async () =>
    [(await server.api("GET", `${build}/status`)).body].find((it) => it.reason),
  );
  expect(failed.reason.message).toContain("answered 401");
  const inReference = await server.api("POST", "/sandboxes-cold", {
    image: `ada:${fromImageRegistry.password}@${registry.host}/app`,
  });
  expect(inReference.status).toBe(400);

  const pids = await server.vmmPids();
  expect(pids).not.toEqual([]);
  const text = [
    server.log,
    readFileSync(join(server.home, "storage.log"), "utf8"),
    JSON.stringify([
      failed,
      inReference.body,
      (await server.api("GET", `/v2/sandboxes/${sandbox.sandboxID}/logs`)).body,
    ]),
    ...pids.flatMap((pid) => ["environ", "cmdline"].map((name) => readFileSync(`/proc/${pid}/${name}`, "utf8"))),
  ].join("\n");
  expect(secrets.filter((secret) => text.includes(secret))).toEqual([]);

  const open =
    'cd "$1"; find . -mindepth 1 \\( -type d ! -perm -o=x -o -name assets \\) -prune -o -type f -perm -o=r -print';
  expect(await sh(open, server.home)).toBe("");
});

test.skipIf(!process.env.AENV_TEST_THOROUGH)(
  "a build context reaches no file of the host (needs AENV_TEST_THOROUGH)",
  async () => {
    const context = tarOf([
      { path: "out", type: "symlink", target: folder },
      ...[file("escaped"), "../".repeat(20) + file("escaped"), "out/escaped"].map((path) => ({ path, content: "x" })),
    ]);
    const { templateID, buildID } = (await server.api("POST", "/v3/templates", { name: "context", memoryMB: 256 }))
      .body;
    const { url } = (await server.api("GET", `/templates/${templateID}/files/hostile-context`)).body;
    expect((await fetch(url, { method: "PUT", body: Bun.gzipSync(context) })).status).toBe(200);
    const build = `/templates/${templateID}/builds/${buildID}`;
    const steps = [{ type: "COPY", args: [".", "/app"], filesHash: "hostile-context" }];
    expect((await server.api("POST", `/v2${build}`, { fromTemplate: "base", steps })).status).toBe(202);
    const ended = await eventually(async () =>
      [(await server.api("GET", `${build}/status`)).body].find(({ status }) => ["ready", "error"].includes(status)),
    );
    expect(ended.logs.join("\n")).toContain("COPY");
    expect(existsSync(file("escaped"))).toBe(false);
  },
);

test("half a pair, or files that are no pair, stop the start and say why", async () => {
  const home = file("unused");
  for (const [flags, words] of [
    [["--tls-cert", file("first.crt")], "needs --tls-key"],
    [["--tls-key", file("first.key")], "needs --tls-cert"],
    [["--tls-cert", file("first.crt"), "--tls-key", file("second.key")], "is not the key of"],
    [["--tls-cert", file("first.key"), "--tls-key", file("first.key")], "holds no PEM certificate"],
    [["--tls-cert", file("first.crt"), "--tls-key", file("first.crt")], "holds no PEM private key"],
    [["--tls-cert", file("absent"), "--tls-key", file("first.key")], "Cannot read"],
  ]) {
    const env = { AENV_HOME_PATH: home, API_ADDR: `127.0.0.1:${freePort()}` };
    expect(await server.cli(["serve", ...flags], { env })).toMatchObject({
      code: 1,
      stderr: expect.stringContaining(words),
    });
  }
});

test("plain HTTP beyond loopback gets a warning, and outlives a SIGHUP", async () => {
  expect(server.log).not.toContain("Plain HTTP");
  await server.deleteSandboxes();
  await server.stop();
  const plain = new TestServer({ API_ADDR: server.host.address.replace("127.0.0.1", "0.0.0.0"), AENV_SPARE_VMS: "0" });
  await plain.start(server.host);
  expect(plain.log).toMatch(/WARN Plain HTTP on 0\.0\.0\.0:\d+ .*--tls-cert/);
  await hangUp(plain, "this server has none");
  expect((await plain.api("GET", "/v2/sandboxes")).status).toBe(200);
  expect(await plain.stop()).toBe(0);
});
