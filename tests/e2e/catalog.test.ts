/** The guests are stand-ins, and so are the store's many templates. */
import { afterAll, beforeAll, describe, expect, test } from "bun:test";
import { catalogStore } from "../stand-in/catalog-store.ts";
import { standInHost } from "../stand-in/host.ts";
import { allStored } from "../support/hosts.ts";
import { noS3, startS3 } from "../support/s3.ts";
import { eventually, TestServer } from "../support/test-server.ts";

const COUNT = 50_000;

describe.skipIf(Boolean(noS3))(`a new host on a large catalog${noS3 ? `: ${noS3}` : ""}`, () => {
  let s3, store, server;
  const tagRequests = () => store.requests.splice(0).filter((line) => line.includes(" tags/"));

  beforeAll(async () => {
    s3 = await startS3();
    const maker = new TestServer(s3.env);
    await maker.start(await standInHost());
    const { sandboxID } = (await maker.api("POST", "/v2/sandboxes", { templateID: "base" })).body;
    await maker.api("POST", `/sandboxes/${sandboxID}/snapshots`, { name: "model" });
    await maker.api("POST", "/volumes", { name: "data" });
    await allStored(maker);
    await maker.close();
    store = await catalogStore(s3, COUNT, "model");
    server = new TestServer(store.env);
    await server.start(await standInHost());
  }, 120_000);

  afterAll(async () => {
    await server?.close();
    await store?.[Symbol.asyncDispose]();
    await s3?.stop();
  }, 60_000);

  test("it starts with one look, and needs two more for a template that it has never seen", async () => {
    expect(tagRequests()).toHaveLength(1);
    expect((await server.api("POST", "/v2/sandboxes", { templateID: "task-12345" })).status).toBe(201);
    expect(tagRequests()).toHaveLength(2);
    await server.deleteSandboxes();
  });

  test("calls find what they name, and a name that is taken stays so", async () => {
    const status = async (...call) => (await server.api(...call)).status;
    expect(await status("GET", "/templates/task-7")).toBe(200);
    expect(await status("GET", "/templates/aliases/TASK-8")).toBe(200);
    expect(await status("GET", `/templates/task-${COUNT}`)).toBe(404);
    expect(await status("POST", "/v3/templates", { name: "model" })).toBe(409);
    const { templateID, buildID } = (await server.api("POST", "/v3/templates", { name: "staged" })).body;
    const stages = [{ name: "first", fromTemplate: "task-10", steps: [] }];
    await server.api("POST", `/v2/templates/${templateID}/builds/${buildID}`, {
      stages,
      fromStage: "first",
      steps: [],
    });
    const ended = async () => {
      const { body } = await server.api("GET", `/templates/${templateID}/builds/${buildID}/status`);
      return /ready|error/.test(body.status) && body;
    };
    expect((await eventually(ended)).logs[0]).toContain("Using the template task-10");
    await server.api("DELETE", "/templates/staged");
    await allStored(server);
    expect(await status("POST", "/volumes", { name: "data" })).toBe(409);
  });

  test("lists are newest first, and a page costs what it shows", async () => {
    tagRequests();
    const first = await server.api("GET", "/v2/templates?limit=3");
    const second = await server.api("GET", `/v2/templates?limit=2&nextToken=${first.headers.get("x-next-token")}`);
    const newest = [1, 2, 3, 4].map((back) => `task-${COUNT - back}`);
    expect([...first.body, ...second.body].flatMap(({ names }) => names)).toEqual(["base", ...newest]);
    expect([first.headers.get("x-aenv-unreached"), tagRequests().length <= 12]).toEqual([null, true]);
    expect((await server.api("GET", "/volumes")).body).toMatchObject([{ name: "data" }]);
    expect((await server.api("GET", "/storage")).body.partial).toBe(true);
  });

  test("without its store it serves what it holds, and does not call the rest missing", async () => {
    await store[Symbol.asyncDispose]();
    const [held, unknown, page] = await Promise.all(
      ["/templates/task-7", "/templates/task-9", "/v2/templates?limit=1"].map((path) => server.api("GET", path)),
    );
    expect([held.status, unknown.status, page.headers.get("x-aenv-unreached")]).toEqual([200, 503, "store"]);
  });
});
