/** Who sees and may use what. The guests are stand-ins, since these are rules of the server's. */
import { afterAll, beforeAll, expect, test } from "bun:test";
import { connect } from "node:net";
import { Sandbox } from "e2b";
import { standInHost } from "../stand-in/host.ts";
import { addProject } from "../support/projects.ts";
import { pushImage, startRegistry } from "../support/registry.ts";
import { useServer } from "../support/server.ts";
import { tarOf } from "../support/tar.ts";
import { eventually } from "../support/test-server.ts";

const server = useServer({ AENV_REQUEST_TIMEOUT: "3" }, standInHost);
const SECRET = "only-alpha";
const SMALL = { cpuCount: 1, memoryMB: 128 };
let [alpha, beta, registry, image, owned] = [];

const start = async (caller, fields = {}) =>
  caller("POST", "/v2/sandboxes", { templateID: "base", timeout: 3000, ...fields });
const operator = (...args) => server.api(...args);

async function build(caller, name, recipe) {
  const { templateID, buildID } = (await caller("POST", "/v3/templates", { name, ...SMALL })).body;
  const started = await caller("POST", `/v2/templates/${templateID}/builds/${buildID}`, {
    dialect: "docker",
    ...recipe,
  });
  const ended = async () => {
    const { body } = await caller("GET", `/templates/${templateID}/builds/${buildID}/status`);
    return body.status !== "building" && body;
  };
  return started.status === 202 ? await eventually(ended) : started;
}

beforeAll(async () => {
  [alpha, beta, registry] = [
    await addProject(server, "alpha"),
    await addProject(server, "beta"),
    await startRegistry(),
  ];
  image = await pushImage(registry, "app", { layers: [tarOf([{ path: "app", content: "the app" }])] });
  const { sandboxID } = (await start(alpha, { metadata: { job: SECRET }, keepSteps: 1 })).body;
  const { templateID, buildID, status } = await build(alpha, SECRET, { fromImage: image });
  expect(status).toBe("ready");
  const { snapshotID } = (await alpha("POST", `/sandboxes/${sandboxID}/snapshots`, {})).body;
  const { volumeID } = (await alpha("POST", "/volumes", { name: SECRET })).body;
  const deleted = (await start(alpha, { metadata: { job: SECRET } })).body.sandboxID;
  await alpha("DELETE", `/sandboxes/${deleted}`);
  owned = { sandboxID, deleted, templateID, buildID, snapshotID, volumeID };
}, 300_000);
afterAll(() => registry[Symbol.asyncDispose]());

/** The least that a schema takes. Each text is `name`, so that a field which names something names alpha's. */
function least(schema, name, field = "") {
  if (schema.anyOf) return least(schema.anyOf[0], name, field);
  if (schema.const !== undefined || schema.enum) return schema.const ?? schema.enum[0];
  if (schema.type === "array") return [least(schema.items, name, field)];
  if (schema.type === "integer" || schema.type === "number") return schema.minimum ?? 1;
  if (schema.type === "string") return field === "tags" ? "latest" : name;
  if (schema.type !== "object") return true;
  if (field === "metadata") return { job: SECRET };
  return Object.fromEntries((schema.required ?? []).map((each) => [each, least(schema.properties[each], name, each)]));
}

test("every route in the OpenAPI document refuses another project's key, or shows it nothing of the first's", async () => {
  const { paths } = await (await fetch(`${server.url}/openapi.json`)).json();
  const { buildID, ...things } = owned;
  const names = [...Object.values(things), SECRET, `alpha~${SECRET}`, "alpha"];
  const view = () =>
    Promise.all(
      [`/sandboxes/${owned.sandboxID}`, "/templates", "/snapshots", "/volumes", "/builds"].map(
        async (path) => (await alpha("GET", path)).body,
      ),
    );
  await eventually(async () => (await operator("GET", "/storage")).body.pendingUploads === 0);
  const before = await view();
  /** These take a name or an image to make something of the caller's own, or say where the caller may upload. */
  const OWN =
    /^(post \/(v\d\/templates|volumes|sandboxes-cold|sessions|sessions\/codes)|get \/(images\/config|templates\/\{id\}\/files\/\{hash\}))$/;
  const wrong = [];
  let count = 0;
  for (const [path, operations] of Object.entries(paths)) {
    for (const [method, { "x-aenv-auth": auth, parameters = [], requestBody }] of Object.entries(operations)) {
      const schema = requestBody?.content["application/json"]?.schema;
      const required = parameters.filter((each) => each.in === "query" && each.required);
      const namesOne =
        path.includes("{") || JSON.stringify([schema && least(schema, "§"), required.length && "§"]).includes("§");
      if (path === "/events/stream" || OWN.test(`${method} ${path}`) || (auth === "none" && !namesOne)) continue;
      for (const name of namesOne ? names : [SECRET]) {
        const query = new URLSearchParams(required.map((each) => [each.name, name]));
        const url = `${path.replace("{buildId}", buildID).replace(/\{\w+\}/g, encodeURIComponent(name))}?${query}`;
        const { status, body } = await beta(method.toUpperCase(), url, schema && least(schema, name));
        const leaks = [...Object.values(owned), SECRET].some((each) =>
          JSON.stringify(body ?? "")
            .replaceAll(status < 300 ? "" : name, "")
            .replaceAll(status < 300 ? "" : buildID, "")
            .includes(each),
        );
        const expected =
          auth === "none"
            ? [400, 401, 403, 404]
            : auth !== "key"
              ? [403]
              : namesOne && !["/sandboxes/metrics", "/storage/sizes"].includes(path)
                ? [404]
                : [200];
        // A text with a colon is also an image's name, and no registry answers here.
        const asImage = path.endsWith("/sandboxes") && name.includes(":") && status === 502;
        if ((!expected.includes(status) && !asImage) || (leaks && !asImage))
          wrong.push(`${method} ${url}: ${status} ${JSON.stringify(body)}`.slice(0, 300));
        count++;
      }
    }
  }
  for (const path of ["/v2/sandboxes?sandboxIDs=", "/history?sandboxIDs=", "/history?state=ended&"])
    expect((await beta("GET", path + owned.sandboxID)).body).toEqual([]);
  expect(wrong).toEqual([]);
  expect(count).toBeGreaterThan(400);
  expect(await view()).toEqual(before);
});

test("names do not collide, no cache crosses projects, and the operator shares templates", async () => {
  const layers = (await server.layers()).size;
  const same = await build(beta, SECRET, { fromImage: image });
  expect([same.status, same.templateID === owned.templateID]).toEqual(["ready", false]);
  expect(same.logs.join()).toContain("layer 1/1");
  expect((await server.layers()).size).toBeGreaterThan(layers);
  expect((await build(beta, "copy", { fromTemplate: owned.templateID })).status).toBe(404);
  const volume = await beta("POST", "/volumes", { name: SECRET });
  expect([volume.status, volume.body.volumeID === owned.volumeID]).toEqual([201, false]);

  const upload = async (caller) => (await caller("GET", "/templates/x/files/0123456789")).body;
  const { url } = await upload(alpha);
  expect((await fetch(url.replace("project=alpha", "project=beta"), { method: "PUT", body: "x" })).status).toBe(403);
  await fetch(url, { method: "PUT", body: tarOf([{ path: "a", content: "a" }]) });
  expect([(await upload(alpha)).present, (await upload(beta)).present]).toEqual([true, false]);
  const once = async (caller) =>
    (await caller("POST", "/sandboxes", { templateID: "base" }, { "idempotency-key": "k" })).body.sandboxID;
  expect(await once(alpha)).not.toBe(await once(beta));

  await build(operator, "common", { fromImage: image });
  const listed = async (caller) => (await caller("GET", "/templates")).body.flatMap(({ names }) => names).sort();
  expect([await listed(beta), (await start(beta, { templateID: "common" })).status]).toEqual([["base", SECRET], 404]);
  expect((await server.cli(["template", "share", "common"])).code).toBe(0);
  expect([await listed(beta), (await start(beta, { templateID: "common" })).status]).toEqual([
    ["base", "common", SECRET],
    201,
  ]);
  expect((await beta("DELETE", "/templates/common")).status).toBe(403);
  await alpha("PATCH", `/v2/templates/${SECRET}`, { public: true });
  expect((await beta("GET", `/templates/${owned.templateID}`)).status).toBe(404);
  expect(await listed(operator)).toEqual([`alpha~${SECRET}`, "base", `beta~${SECRET}`, "common"]);

  // A key without a project is what keys were in the first release.
  const { key } = (await operator("POST", "/api-keys", { name: "plain" })).body;
  for (const path of [`/sandboxes/${owned.sandboxID}`, "/nodes"])
    expect((await operator("GET", path, undefined, { "x-api-key": key })).status).toBe(200);
});

test("each quota refuses by name, in words that Harbor waits on, and frees what is paused", async () => {
  const team = await addProject(server, "team");
  const limit = async (...flags) =>
    expect(await server.cli(["project", "update", "Team", ...flags])).toMatchObject({ code: 0 });
  const refused = ({ status, headers, body }, quota) => {
    expect([status, headers.get("retry-after")]).toEqual([429, "1"]);
    expect(body.message).toMatch(new RegExp(`${quota}.*maximum number of concurrent`));
  };
  await limit("--max-sandboxes", "2", "--max-priority", "normal");
  const first = (await start(team)).body.sandboxID;
  const forks = (await team("POST", `/sandboxes/${first}/fork`, { count: 3 })).body;
  expect(forks.map(({ error }) => error?.code).sort()).toEqual([429, 429, undefined]);
  refused(await start(team), "maxSandboxes");
  await team("POST", `/sandboxes/${first}/pause`);
  expect((await start(team, { priority: "high" })).status).toBe(403);
  const third = (await start(team)).body.sandboxID;
  await server.restart();
  refused(await team("POST", `/sandboxes/${first}/resume`), "maxSandboxes");
  await limit("--max-sandboxes", "none", "--max-cpus", "2");
  refused(await start(team), "maxCpus");
  await limit("--max-cpus", "none", "--max-memory", "1GiB", "--max-builds", "0");
  refused(await start(team), "maxMemoryMB");
  refused(await build(team, "app", { fromImage: image }), "maxBuilds");

  await limit("--max-memory", "none", "--max-stored", "1B");
  await eventually(async () => (await team("GET", "/projects/team")).body.used.storedBytes > 0);
  for (const path of ["/sandboxes", `/sandboxes/${third}/snapshots`, `/sandboxes/${third}/fork`, "/volumes"])
    refused(
      await team(
        "POST",
        path,
        path === "/sandboxes" ? { templateID: "base" } : path === "/volumes" ? { name: "v" } : {},
      ),
      "maxStoredBytes",
    );
  expect((await team("POST", `/sandboxes/${first}/resume`)).status).toBe(201);
  expect((await server.cli(["project", "list", "-o", "table"], { env: { AENV_API_KEY: team.key } })).stdout).toMatch(
    /^NAME.*\nteam +3 +3 +1.5 GiB +0 of 0 .* of 1 B +normal\n$/,
  );
  expect((await server.cli(["project", "delete", "team"])).stderr).toContain("Revoke its keys first");
});

test("usage counts deleted sandboxes by project, key and metadata, and each change in the log names its key", async () => {
  const billed = await addProject(server, "billed");
  for (const job of ["1", "1", "2"]) {
    const { sandboxID } = (await start(billed, { metadata: { job } })).body;
    await (await Sandbox.connect(sandboxID)).commands.run("dirty 200");
    await billed("POST", `/sandboxes/${sandboxID}/timeout`, { timeout: 100 });
    await billed(...(job === "1" ? ["DELETE", `/sandboxes/${sandboxID}`] : ["POST", `/sandboxes/${sandboxID}/pause`]));
  }
  const usage = async (...flags) =>
    JSON.parse((await server.cli(["usage", ...flags], { env: { AENV_API_KEY: billed.key } })).stdout);
  const [one, two] = await usage("--by", "metadata.job", "--since", "1d");
  expect([one, two]).toMatchObject([
    { group: "1", sandboxes: 2, storedBytes: 0 },
    { group: "2", sandboxes: 1 },
  ]);
  for (const figure of [one.cpuSeconds, one.sandboxHours, two.storedBytes]) expect(figure).toBeGreaterThan(0);
  expect(one.memoryGiBSeconds).toBeCloseTo(one.sandboxHours * 3600 * 0.5);
  expect(await usage("--by", "key")).toMatchObject([
    { group: "billed-key", sandboxes: 3, sandboxHours: expect.closeTo(one.sandboxHours + two.sandboxHours, 9) },
  ]);
  expect(await usage("--until", "2h")).toMatchObject([{ sandboxes: 0, cpuSeconds: 0 }]);
  expect((await operator("GET", "/usage")).body.map(({ group }) => group)).toEqual(
    expect.arrayContaining(["", "alpha", "billed"]),
  );
  for (const change of ["Sandbox started", "Sandbox paused", "Sandbox deleted", "/timeout"])
    expect(server.log).toMatch(new RegExp(`${change}.* key=billed-key`));
});

test("a connection that never finishes its request is closed", async () => {
  const head = (length, key = server.apiKey) =>
    `POST /sandboxes HTTP/1.1\r\nHost: a\r\nX-API-Key: ${key}\r\nContent-Length: ${length}\r\n\r\n{`;
  const closed = (sent) =>
    new Promise((resolve) => {
      const { hostname, port } = new URL(server.url);
      const socket = connect(Number(port), hostname, () => socket.write(sent));
      socket
        .on("error", () => {})
        .on("close", () => resolve(true))
        .resume();
    });
  const unfinished = ["", "GET /health HTTP/1.1\r\nHo", head(10), head(100_000), head(100_000, "wrong")];
  expect(await Promise.all(unfinished.map(closed))).toEqual(unfinished.map(() => true));
}, 60_000);

test("a project that is over the rate limit gets a 429, and another does not", async () => {
  server.env.AENV_RATE_LIMIT = "2";
  await server.restart();
  const answers = await Promise.all(Array.from({ length: 200 }, () => beta("GET", "/volumes")));
  expect(answers.find(({ status }) => status === 429).body.message).toContain(
    "Requests of the project beta are over the rate limit",
  );
  expect((await alpha("GET", "/volumes")).status).toBe(200);
  server.env.AENV_RATE_LIMIT = "0";
  await server.restart();
});

test("a backup brings back a project with its quotas", async () => {
  await operator("POST", "/projects", { name: "saved", maxSandboxes: 3 });
  const file = `${server.home}/backup`;
  expect((await server.cli(["backup", file])).code).toBe(0);
  await operator("DELETE", "/projects/saved");
  const results = JSON.parse((await server.cli(["restore", file])).stdout);
  expect(results).toContainEqual({ kind: "project", name: "saved", outcome: "restored" });
  expect((await operator("GET", "/projects/saved")).body.maxSandboxes).toBe(3);
});
