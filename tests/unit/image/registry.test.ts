import { afterAll, afterEach, beforeAll, expect, setDefaultTimeout, test } from "bun:test";
import { randomBytes } from "node:crypto";
import { readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { buildApplier } from "../../../install/build/ext4.ts";
import { NATIVE } from "../../../install/build/target.ts";
import { mirror } from "../../../src/server/values.ts";
import { loginOf } from "../../../src/storage/image/registry/cloud.ts";
import { nextHop } from "../../../src/storage/image/registry/http.ts";
import { resolveImage } from "../../../src/storage/image/resolve.ts";
import { debugfs, PlainDisks } from "../../support/disks.ts";
import { sh } from "../../support/host.ts";
import { digestOf, pushImage, pushIndex, startRegistry, type TestRegistry } from "../../support/registry.ts";
import { tarOf } from "../../support/tar.ts";

setDefaultTimeout(60_000);
const credentials = { username: "ada", password: "pass:word" };
const patience = { attempts: 3, backoffMs: 1, stallMs: 5000 };
const layer = tarOf([{ path: "file", content: randomBytes(300_000) }]);
const disks = new PlainDisks();
const dockerConfig = join(disks.folder, "config.json");
const environment = { DOCKER_CONFIG: process.env.DOCKER_CONFIG ?? "", PATH: process.env.PATH };
let open: TestRegistry;
let locked: TestRegistry;

beforeAll(async () => {
  Object.assign(process.env, { DOCKER_CONFIG: disks.folder, PATH: `${disks.folder}:${process.env.PATH}` });
  [open, locked] = await Promise.all([startRegistry(), startRegistry({ credentials }), buildApplier(NATIVE)]);
  for (const registry of [open, locked]) await pushImage(registry, "app", { layers: [layer] });
});
afterEach(() => rmSync(dockerConfig, { force: true }));
afterAll(async () => {
  Object.assign(process.env, environment);
  await Promise.all([open.stop(), locked.stop()]);
  disks[Symbol.dispose]();
});

const resolve = (reference, options = {}) => resolveImage(reference, { searchRegistries: [], patience, ...options });
const download = async (image) => digestOf(Buffer.concat(await Array.fromAsync(image.layers[0].open())));
const isLayer = (request) => request.url.endsWith(digestOf(layer));

/** Stands in front of the open registry. What `intercept` does not answer is passed on. */
function front(intercept: (request: Request) => Response | undefined | Promise<Response | undefined>) {
  const server = Bun.serve({
    hostname: "127.0.0.1",
    port: 0,
    fetch: async (request) =>
      (await intercept(request)) ??
      fetch(`http://${open.host}${new URL(request.url).pathname}`, { headers: request.headers }),
  });
  return { host: `127.0.0.1:${server.port}`, [Symbol.asyncDispose]: () => server.stop(true) };
}

test("pulls this host's image out of an index, by tag and by digest", async () => {
  const config = { Env: ["A=b=c", "BARE"], User: "app", WorkingDir: "/srv", Cmd: ["run"], Entrypoint: null };
  const layers = [Bun.gzipSync(layer), Bun.zstdCompressSync(tarOf([{ path: "top", content: "top" }]))];
  const reference = await pushIndex(open, "multi:1", [
    { layers: [layer], architecture: "s390x" },
    { layers, config },
  ]);
  const image = await resolve(reference);
  expect(image.reference).toBe(reference);
  expect(image.config).toEqual({ env: { A: "b=c" }, user: "app", workdir: "/srv", entrypoint: [], cmd: ["run"] });
  expect(debugfs(await disks.convert(image), "cat top")).toBe("top");
  expect((await resolve(`${open.host}/multi@${image.digest}`)).config).toEqual(image.config);
});

test("refuses other platforms and other kinds of layer by name", async () => {
  const foreign = { layers: [layer], architecture: "s390x" };
  await expect(resolve(await pushImage(open, "foreign", foreign))).rejects.toThrow("is for linux/s390x");
  await expect(resolve(await pushIndex(open, "foreign", [foreign]))).rejects.toThrow("is for linux/s390x");
  for (const layerMediaType of ["application/vnd.oci.image.layer.v1.tar+encrypted", "application/x-chart"]) {
    await expect(resolve(await pushImage(open, "odd", { layers: [layer], layerMediaType }))).rejects.toThrow(
      layerMediaType,
    );
  }
});

test("a search goes on only past a registry that says it has no such image", async () => {
  const { message } = await resolve("none", { searchRegistries: [open.host, locked.host] }).catch((error) => error);
  expect(message).toMatch(new RegExp(`^.*${open.host} answered 404.*${locked.host} answered 401.*docker login.*$`));
  const image = await resolve("app", { searchRegistries: [locked.host, open.host] });
  expect(image.reference).toBe(`${open.host}/app:latest`);

  const down = front(() => undefined);
  await down[Symbol.asyncDispose]();
  await using limited = front(() => new Response(null, { status: 429, headers: { "retry-after": "21600" } }));
  await using damaged = front(({ url }) => (url.includes("/blobs/") ? new Response(null, { status: 404 }) : undefined));
  const causes = [
    [down, "refused the connection"],
    [limited, "try again in 21600 s"],
    [damaged, "404"],
  ];
  for (const [{ host }, cause] of causes)
    await expect(resolve("app", { searchRegistries: [host, open.host] })).rejects.toThrow(cause);
});

test("waits as long as a registry asks, and gets a manifest again only if a HEAD shows that it has changed", async () => {
  const calls = [];
  await using counting = front(({ url, method }) => {
    if (!url.endsWith("/manifests/latest")) return undefined;
    calls.push({ method, at: Date.now() });
    return calls.length === 1 ? new Response(null, { status: 429, headers: { "retry-after": "1" } }) : undefined;
  });
  const digests = [];
  for (const Cmd of [["one"], ["one"], ["two"]]) {
    await pushImage(open, "counted", { layers: [layer], config: { Cmd } });
    digests.push((await resolve(`${counting.host}/counted`)).digest);
  }
  expect(calls.map(({ method }) => method)).toEqual(["GET", "GET", "HEAD", "HEAD", "GET"]);
  expect([calls[1].at - calls[0].at >= 990, new Set(digests).size]).toEqual([true, 2]);
});

test("a mirror may have a path, and a registry that is not on loopback may be plain HTTP", async () => {
  await pushImage(open, "hub/library/tool", { layers: [layer] });
  const mirrors = [mirror(`http://${open.host}/v2/Hub/`)];
  expect((await resolve("docker.io/tool", { mirrors })).reference).toBe("docker.io/library/tool:latest");

  await sh("ip address add 198.51.100.7/32 dev lo");
  await using _ = { [Symbol.asyncDispose]: () => sh("ip address del 198.51.100.7/32 dev lo") };
  await using lan = Bun.serve({
    hostname: "198.51.100.7",
    port: 0,
    fetch: ({ url, headers }) => fetch(`http://${locked.host}${new URL(url).pathname}`, { headers }),
  });
  const { host } = lan.url;
  const plain = { mirrors: [mirror(`${host}=http://${host}`)], credentials };
  expect(await download(await resolve(`${host}/app`, plain))).toBe(digestOf(layer));
  await expect(resolve(`${host}/app`, { credentials, patience: { ...patience, attempts: 1 } })).rejects.toThrow(host);
});

test("leaves out the layer that record-trace adds to an overlaybd image", async () => {
  const annotate = (digest, position) => ({
    [`containerd.io/snapshot/overlaybd/${position ? "acceleration-layer" : "blob-digest"}`]: position ? "yes" : digest,
  });
  const image = await resolve(await pushImage(open, "traced", { layers: [layer, Buffer.from("a trace")], annotate }));
  expect(image.foreignLayers).toEqual([expect.stringContaining(digestOf(layer))]);
});

test("a service account is a password, and AWS keys are traded for one at a stand-in for ECR", async () => {
  expect(await loginOf({ type: "gcp", serviceAccountJson: "{}" })()).toEqual({ username: "_json_key", password: "{}" });
  await using ecr = Bun.serve({
    hostname: "127.0.0.1",
    port: 0,
    fetch: ({ headers }) =>
      /Credential=AKID\/\d+\/eu-west-1\/ecr\//.test(headers.get("authorization"))
        ? Response.json({ authorizationData: [{ authorizationToken: btoa("ada:pass:word") }] })
        : Response.json({ __type: "UnrecognizedClientException", message: "no such key" }, { status: 400 }),
  });
  process.env.AWS_ENDPOINT_URL_ECR = ecr.url.origin;
  const keys = { type: "aws", awsAccessKeyId: "AKID", awsSecretAccessKey: "secret", awsRegion: "eu-west-1" };
  const image = await resolve(`${locked.host}/app`, { credentials: await loginOf(keys)() });
  expect(await download(image)).toBe(digestOf(layer));
  await expect(loginOf({ ...keys, awsAccessKeyId: "OTHER" })()).rejects.toThrow("no such key");
  expect(() => loginOf({ ...keys, awsRegion: "a.example/" })).toThrow("awsRegion");
});

test("an unknown tag is not found", async () => {
  await expect(resolve(`${open.host}/app:nope`)).rejects.toMatchObject({ kind: "not_found" });
});

test("basic auth, given or from Docker's config.json", async () => {
  const reference = `${locked.host}/app`;
  expect(await download(await resolve(reference, { credentials }))).toBe(digestOf(layer));
  await expect(resolve(reference, { credentials: { ...credentials, password: "x" } })).rejects.toThrow("credentials");

  const auths = { [`https://${locked.host}/v1/`]: { auth: btoa("ada:pass:word\r\n") } };
  writeFileSync(dockerConfig, `\ufeff${JSON.stringify({ auths }, null, 2).replaceAll("\n", "\r\n")}`);
  await resolve(reference);
  writeFileSync(dockerConfig, "{secret");
  await expect(resolve(reference)).rejects.toThrow("not valid JSON");
});

test("credential helpers", async () => {
  const script = `#!/bin/sh
    [ "$1 $(cat)" = "get ${locked.host}" ] || { echo credentials not found in native keychain; exit 1; }
    echo '{"Username":"ada","Secret":"pass:word"}'`;
  writeFileSync(join(disks.folder, "docker-credential-test"), script, { mode: 0o755 });
  for (const config of [{ credsStore: "test" }, { credsStore: "absent", credHelpers: { [locked.host]: "test" } }]) {
    writeFileSync(dockerConfig, JSON.stringify(config));
    await resolve(`${locked.host}/app`);
  }
  writeFileSync(dockerConfig, JSON.stringify({ credsStore: "absent" }));
  await expect(resolve(`${locked.host}/app`)).rejects.toThrow("docker-credential-absent");
});

test("token auth: anonymous, by password and by identity token, renewed when it expires", async () => {
  let token = 0;
  const asked = [];
  await using registry = front(async (request) => {
    const url = new URL(request.url);
    if (url.pathname === "/token") {
      const form = new URLSearchParams(request.method === "POST" ? await request.text() : url.search);
      const [scope, service] = ["scope", "service"].map((name) => form.getAll(name).join(" "));
      asked.push({ ...Object.fromEntries(form), scope, service, authorization: request.headers.get("authorization") });
      return Response.json({ [request.method === "POST" ? "access_token" : "token"]: `t${token}` });
    }
    if (request.headers.get("authorization") === `Bearer t${token}`) return undefined;
    const challenge = `Bearer realm="${url.origin}/token?scope=its-own&service=its-own",service="a,b"`;
    return new Response(null, { status: 401, headers: { "www-authenticate": challenge } });
  });
  const image = await resolve(`${registry.host}/app`);
  token++;
  expect(await download(image)).toBe(digestOf(layer));
  await resolve(`${registry.host}/app`, { credentials });
  writeFileSync(dockerConfig, JSON.stringify({ auths: { [registry.host]: { identitytoken: "refresh" } } }));
  await resolve(`${registry.host}/app`);
  expect(asked).toMatchObject([
    { scope: "repository:app:pull", service: "a,b", authorization: null },
    { authorization: null },
    { authorization: `Basic ${btoa("ada:pass:word")}` },
    { grant_type: "refresh_token", refresh_token: "refresh" },
  ]);
});

test("credentials do not follow a redirect to another host, even if it asks", async () => {
  const seen = [];
  const challenge = () => new Response(null, { status: 401, headers: { "www-authenticate": "Basic" } });
  await using storage = front((request) => {
    seen.push(request.headers.get("authorization"));
    return isLayer(request) ? challenge() : undefined;
  });
  await using registry = front((request) =>
    request.headers.has("authorization")
      ? Response.redirect(`http://${storage.host}${new URL(request.url).pathname}`, 307)
      : challenge(),
  );
  await expect(download(await resolve(`${registry.host}/app`, { credentials }))).rejects.toThrow("401");
  expect(new Set(seen)).toEqual(new Set([null]));
});

test("a token server's redirect takes neither a password nor an identity token along", async () => {
  const seen = [];
  await using other = front(async (request) => {
    seen.push([request.headers.get("authorization"), await request.text()]);
    return new Response(null, { status: 403 });
  });
  await using registry = front(({ url }) =>
    url.includes("/token")
      ? Response.redirect(`http://${other.host}/token`, 307)
      : new Response(null, { status: 401, headers: { "www-authenticate": 'Bearer realm="/token"' } }),
  );
  await expect(resolve(`${registry.host}/app`, { credentials })).rejects.toThrow("403");
  await expect(resolve(`${registry.host}/app`, { credentials: { identityToken: "refresh" } })).rejects.toThrow("307");
  expect(seen).toEqual([[null, ""]]);
});

test("a remote registry cannot point to plain HTTP, loopback or a file", () => {
  const from = new URL("https://registry.example/v2/");
  expect(nextHop(from, "https://cdn.example/x").host).toBe("cdn.example");
  for (const to of [
    "http://registry.example/v2/",
    "http://cdn.example/x",
    "https://127.0.0.1/x",
    "http://localhost/x",
    "file:///x",
  ]) {
    expect(() => nextHop(from, to)).toThrow("not safe to follow");
  }
});

test("a download goes on after an error, a cut, an ignored range and a stall", async () => {
  const ranges = [];
  const stalling = new ReadableStream({ start: (stream) => stream.enqueue(layer.subarray(0, 2000)) });
  const faults = [new Response(null, { status: 503 }), new Response(layer.subarray(0, 1000)), new Response(stalling)];
  await using registry = front((request) => {
    if (!isLayer(request)) return undefined;
    ranges.push(request.headers.get("range"));
    return faults.shift();
  });
  const image = await resolve(`${registry.host}/app`, { patience: { ...patience, stallMs: 1000 } });
  expect(await download(image)).toBe(digestOf(layer));
  expect(ranges).toEqual([null, null, "bytes=1000-", "bytes=2000-"]);
});

test.each([
  ["answered 503", 3, () => new Response(null, { status: 503 })],
  ["answered 404", 1, () => new Response(null, { status: 404 })],
  ["larger than 4 MiB", 1, () => new Response(Buffer.alloc(5 * 2 ** 20))],
  ["not JSON", 1, () => new Response("<html>")],
  ["malformed", 1, () => Response.json({ config: { digest: "../x" } })],
  ["digest mismatch", 1, () => new Response("{}", { headers: { "docker-content-digest": digestOf("") } })],
  ["redirects without end", 11, () => Response.redirect("/again")],
])("gives up: %s", async (why, expectedCalls, answer) => {
  let calls = 0;
  await using registry = front(() => {
    calls++;
    return answer();
  });
  await expect(resolve(`${registry.host}/app`)).rejects.toThrow(why);
  expect(calls).toBe(expectedCalls);
});

test("an abort ends the wait for a silent registry", async () => {
  const controller = new AbortController();
  await using registry = front(async () => {
    controller.abort(new Error("enough"));
    await Bun.sleep(200);
    return undefined;
  });
  await expect(resolve(`${registry.host}/app`, { signal: controller.signal })).rejects.toThrow(/^enough$/);
});

test("a damaged layer or config in the registry is caught", async () => {
  const blob = Bun.gzipSync(tarOf([{ path: "damaged", content: randomBytes(5000) }]));
  const reference = await pushImage(open, "damaged", { layers: [blob] });
  const damage = (digest) => writeFileSync(open.blobPath(digest), readFileSync(open.blobPath(digest)).fill(32, 40, 50));
  const image = await resolve(reference);
  damage(image.layers[0].digest);
  await expect(disks.convert(image)).rejects.toThrow("digest mismatch");
  damage(JSON.parse(readFileSync(open.blobPath(image.digest), "utf8")).config.digest);
  await expect(resolve(reference)).rejects.toThrow("digest mismatch");
});
