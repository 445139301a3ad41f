import { afterEach, expect, test } from "bun:test";
import { readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import { Sandbox } from "e2b";
import { localHost } from "../support/host.ts";
import { create, fork, run } from "../support/sandbox.ts";
import { useServer } from "../support/server.ts";

const server = useServer();
afterEach(() => server.deleteSandboxes());

const envd = (sandboxID, headers = {}) =>
  fetch(`${server.url}/envs`, { headers: { "e2b-sandbox-id": sandboxID, "e2b-sandbox-port": "49983", ...headers } });

test("the control plane needs the key, but /health does not", async () => {
  expect((await fetch(`${server.url}/health`)).status).toBe(204);
  expect((await fetch(`${server.url}/v2/sandboxes`)).status).toBe(401);
  const wrong = await server.api("GET", "/v2/sandboxes", undefined, { "x-api-key": "e2b_00" });
  expect(wrong.body).toEqual({ code: 401, message: expect.stringContaining("API key is wrong") });
});

test("a sandbox needs its own token, unless it was made with secure: false", async () => {
  const { body: secured } = await server.api("POST", "/sandboxes", { templateID: "base", timeout: 600 });
  const { body: forks } = await server.api("POST", `/sandboxes/${secured.sandboxID}/fork`);
  const token = { "x-access-token": secured.envdAccessToken };
  expect((await envd(secured.sandboxID)).status).toBe(401);
  expect((await envd(secured.sandboxID, { "x-api-key": server.apiKey })).status).toBe(401);
  expect((await envd(secured.sandboxID, token)).status).toBe(200);
  expect((await envd(forks[0].sandbox.sandboxID, token)).status).toBe(401);

  const { body: open } = await server.api("POST", "/sandboxes", { templateID: "base", timeout: 600, secure: false });
  expect(open.envdAccessToken).toBeUndefined();
  expect(await (await envd(open.sandboxID)).json()).toMatchObject({ E2B_SANDBOX_ID: open.sandboxID });
});

test.each([
  ["POST", "/sandboxes", { templateID: "nothing" }, 404, "'nothing' was not found"],
  ["POST", "/sandboxes", { templateID: "base:v9" }, 404, "It has: default"],
  ["POST", "/sandboxes", {}, 400, "templateID"],
  ["POST", "/sandboxes", { templateID: "base", timeout: -1 }, 400, "timeout"],
  ["POST", "/sandboxes", { templateID: "base", envVars: { "A=B": "" } }, 400, "A=B"],
  ["POST", "/sandboxes", { templateID: "base", mcp: { exa: {} } }, 400, "mcp"],
  ["POST", "/sandboxes", { templateID: "base", network: { denyOut: ["10.0.0.0/33"] } }, 400, "10.0.0.0/33"],
  ["POST", "/sandboxes", { templateID: "base", network: { allowOut: ["a.test"] } }, 400, "0.0.0.0/0"],
  ["POST", "/sandboxes", { templateID: "base", network: { egressProxy: { address: "a.test:1" } } }, 400, "egressProxy"],
  ["POST", "/sandboxes", { templateID: "base", network: { allowInternetAccess: false } }, 400, "allowInternetAccess"],
  ["PUT", "/sandboxes/none/network", { rules: { "a.test": [] } }, 400, "rules"],
  ["PUT", "/sandboxes/none/network", { allowOut: ["https://a.test"] }, 400, "https://a.test"],
  ["PUT", "/sandboxes/none/network", {}, 404, "none was not found"],
  ["POST", "/sandboxes", "{", 400, "not JSON"],
  ["POST", "/sandboxes", `${"[".repeat(99)}${"]".repeat(99)}`, 400, "nested"],
  ["POST", "/sandboxes/none/fork", { count: 101 }, 400, "count"],
  ["POST", "/sandboxes/none/pause", undefined, 404, "none was not found"],
  ["GET", "/v2/sandboxes?nextToken=x", undefined, 400, "nextToken"],
  ["GET", "/v2/sandboxes?state=asleep", undefined, 400, "asleep"],
  ["POST", "/v3/templates", { name: "a b" }, 400, "letters, digits"],
  ["GET", "/nowhere", undefined, 404, "no route"],
])("bad input is named: %s %s %j", async (method, path, body, code, cause) => {
  const answer = await server.api(method, path, body);
  expect({ status: answer.status, ...answer.body }).toEqual({
    status: code,
    code,
    message: expect.stringContaining(cause),
  });
});

test("lists filter by state and by metadata of any text, in pages", async () => {
  const metadata = { "a key&=": '100% "odd" + é' };
  const first = await create("base", { metadata });
  const [second, third] = await fork(first, 2);
  const other = await create();
  await third.pause();
  const ids = async (query) => {
    const found = [];
    for (const pages = Sandbox.list({ query, limit: 2 }); pages.hasNext; ) found.push(...(await pages.nextItems()));
    return found.map(({ sandboxId }) => sandboxId);
  };
  const idsOf = (...sandboxes) => sandboxes.map(({ sandboxId }) => sandboxId).sort();
  const all = await ids({});
  expect([all.length, all[0], all[3]]).toEqual([4, other.sandboxId, first.sandboxId]);
  expect((await ids({ metadata })).sort()).toEqual(idsOf(first, second, third));
  expect((await ids({ metadata, state: ["running"] })).sort()).toEqual(idsOf(first, second));
  expect(await ids({ metadata: { ...metadata, more: "x" } })).toEqual([]);
});

test("a paused sandbox refuses what needs it running, and racing calls take turns", async () => {
  const sandbox = await create();
  const path = `/sandboxes/${sandbox.sandboxId}`;
  const pauses = await Promise.all([1, 2, 3].map(() => server.api("POST", `${path}/pause`)));
  expect(pauses.map(({ status }) => status).sort()).toEqual([204, 409, 409]);
  for (const action of ["fork", "snapshots", "refreshes"])
    expect((await server.api("POST", `${path}/${action}`)).status).toBe(409);
  const resumes = await Promise.all([1, 2, 3].map(() => server.api("POST", `/v2${path}/connect`)));
  expect(resumes.map(({ status }) => status).sort()).toEqual([200, 200, 201]);
  expect(await server.vmmPids()).toHaveLength(1);
  expect(await run(sandbox, "echo ok")).toBe("ok");
});

test("a second server is refused on the same home, and on the same port", async () => {
  const serve = (env) => server.cli(["serve"], { env });
  const sameHome = await serve({ AENV_HOME_PATH: server.home, API_ADDR: "127.0.0.1:1" });
  expect(sameHome).toMatchObject({ code: 1, stderr: expect.stringContaining("Another aenv server is using") });

  const other = await localHost();
  const samePort = await serve({ AENV_HOME_PATH: other.home, API_ADDR: server.host.address });
  expect(samePort).toMatchObject({ code: 1, stderr: expect.stringContaining("Something else listens") });
  await other.close();
});

test("without a key of the operator's, one is generated for root's eyes, and the CLI finds it", async () => {
  server.env = { AENV_API_KEY: "" };
  await server.restart();
  const path = join(server.home, "secrets/api-key");
  expect(statSync(path).mode & 0o777).toBe(0o600);
  server.apiKey = readFileSync(path, "utf8").trim();
  expect(server.apiKey).toMatch(/^e2b_[0-9a-f]{64}$/);
  const env = { AENV_API_KEY: "", AENV_HOME_PATH: server.home };
  expect(await server.cli(["list"], { env })).toMatchObject({ code: 0 });
  expect(await server.cli(["doctor"], { env })).toMatchObject({
    code: 0,
    stdout: expect.stringContaining("answers at"),
  });
  expect(server.log).not.toContain(server.apiKey);
});
