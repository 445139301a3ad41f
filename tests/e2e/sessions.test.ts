/** The guests are stand-ins. */
import { expect, test } from "bun:test";
import { KeyRing } from "../../src/ops/keys/key-ring.ts";
import { standInHost } from "../stand-in/host.ts";
import { useServer } from "../support/server.ts";

const server = useServer({}, standInHost);
const as = (key, method, path, headers = {}) => server.api(method, path, undefined, { "x-api-key": key, ...headers });
const sessionOf = async (key) => (await as(key, "POST", "/sessions")).body.token;

test("a session is its key, until it ends or the key is revoked, and cannot be changed or renewed", async () => {
  await server.api("POST", "/projects", { name: "red" });
  const create = async () => (await server.api("POST", "/api-keys", { name: "job", project: "red" })).body.key;
  const token = await sessionOf(await create());
  const status = async (...call) => (await as(...call)).status;
  expect((await as(token, "GET", "/sessions/current")).body).toMatchObject({
    key: "job",
    project: "red",
    role: "project",
  });
  for (const path of ["/sessions", "/sessions/codes"]) expect(await status(token, "POST", path)).toBe(403);
  expect([
    await status(token, "GET", "/nodes"),
    await status(await sessionOf(server.apiKey), "GET", "/backup"),
  ]).toEqual([403, 403]);

  const own = (expiresAt) => new KeyRing(server.apiKey).sessionFor({ key: "(server)" }, expiresAt);
  const changed = [
    token.replace(/_\w{32}_/, `_${"0".repeat(32)}_`),
    token.replace(/_(\d+)_(?=\w{64}$)/, "_9$1_"),
    own(Date.now() - 1),
  ];
  expect(
    await Promise.all([own(Date.now() + 600_000), ...changed].map((each) => status(each, "GET", "/v2/sandboxes"))),
  ).toEqual([200, 401, 401, 401]);
  await server.api("DELETE", "/api-keys/job");
  await create();
  expect(await status(token, "GET", "/v2/sandboxes")).toBe(401);
});

test("another site's page can use neither a session nor the console's files, but may link to it", async () => {
  const token = await sessionOf(server.apiKey);
  const page = await fetch(`${server.url}/console/sandboxes`);
  const [script] = /\/console\/assets\/[\w-]+\.js/.exec(await page.text());
  expect(page.headers.get("content-security-policy")).toMatch(/^default-src 'none'; script-src 'nonce-\w+';/);
  const statuses = (headers) =>
    Promise.all(
      ["/v2/sandboxes", "/console", script].map(
        async (path) => (await fetch(server.url + path, { headers: { "x-api-key": token, ...headers } })).status,
      ),
    );
  for (const headers of [
    { "sec-fetch-site": "same-site" },
    { "sec-fetch-site": "cross-site" },
    { origin: "null" },
    { origin: `http://80-box.${server.host.address}` },
  ])
    expect(await statuses(headers)).toEqual([403, 403, 403]);
  expect(await statuses({ origin: "https://aenv.example", "x-forwarded-host": "aenv.example" })).toEqual([
    200, 200, 200,
  ]);
  expect(await statuses({ "sec-fetch-site": "cross-site", "sec-fetch-dest": "document" })).toEqual([403, 200, 403]);
  expect((await fetch(`${server.url}/console/assets/..%2Fshim.so`)).status).toBe(404);
});
