/** The guests are stand-ins, so that no boot hides the catalog's share of a time. */
import { statSync } from "node:fs";
import { join } from "node:path";
import { catalogStore } from "../stand-in/catalog-store.ts";
import { standInHost } from "../stand-in/host.ts";
import { allStored } from "../support/hosts.ts";
import { startS3 } from "../support/s3.ts";
import { TestServer } from "../support/test-server.ts";
import { median, mib, ms, pss, row, timed } from "./measure.ts";

const [FEW, MANY] = [100, 1_500_000];
const ROUNDS = 5;
const IDLE_MINUTES = process.env.AENV_TEST_THOROUGH ? 60 : 2;

async function startNode(env, onStarted = undefined) {
  const [server, host] = [new TestServer(env), await standInHost()];
  const took = await timed(() => server.start(host));
  onStarted?.(took);
  return Object.assign(server, { [Symbol.asyncDispose]: () => server.close() });
}

async function call(server, method, path, body = undefined) {
  const answer = await server.api(method, path, body);
  if (answer.status >= 300) throw new Error(`${path}: ${JSON.stringify(answer.body)}`);
  return answer.body;
}

/** A store of its own for each size, so that each has met as many hosts. */
async function openSide(owned, count) {
  const s3 = owned.adopt(await startS3(), (each) => each.stop());
  {
    await using maker = await startNode(s3.env);
    const { sandboxID } = await call(maker, "POST", "/v2/sandboxes", { templateID: "base" });
    await call(maker, "POST", `/sandboxes/${sandboxID}/snapshots`, { name: "model" });
    await maker.deleteSandboxes();
    await allStored(maker);
  }
  const samples = { start: [], requests: [], create: [], page: [], idle: [], memory: [], database: [] };
  return { count, samples, store: owned.use(await catalogStore(s3, count, "model")) };
}

async function sampleNewNode({ count, samples, store: { env, requests } }) {
  requests.length = 0;
  await using node = await startNode(env, (took) => samples.start.push(took));
  samples.requests.push(requests.splice(0).length);
  await call(node, "POST", "/v2/sandboxes", { templateID: `task-${Math.floor(Math.random() * count)}` });
  samples.create.push(requests.findIndex((line) => line.includes(" layers/")));
  samples.page.push(await timed(() => call(node, "GET", "/v2/templates?limit=50")));
  await node.deleteSandboxes();
}

export async function catalog() {
  await using owned = new AsyncDisposableStack();
  const sides = [await openSide(owned, FEW), await openSide(owned, MANY)];
  for (let round = 0; round < ROUNDS; round++) for (const side of sides) await sampleNewNode(side);
  const nodes = [];
  for (const { store } of sides) nodes.push(owned.use(await startNode(store.env)));
  for (const { store } of sides) store.requests.length = 0;
  await Bun.sleep(IDLE_MINUTES * 60_000);
  for (const [index, { samples, store }] of sides.entries()) {
    samples.idle.push(store.requests.length);
    samples.memory.push(await pss([nodes[index].pid]));
    await nodes[index].stop();
    samples.database.push(statSync(join(nodes[index].home, "aenv.db")).size / 2 ** 20);
    await nodes[index].start();
  }

  const [few, many] = sides.map(({ samples }) => samples);
  const compare = (measure, name, show, atMost = undefined) =>
    row(`1,500,000 templates: ${measure}`, {
      ours: show(many[name]),
      baseline: `with 100: ${show(few[name])}`,
      value: median(many[name]) / median(few[name]),
      atMost,
    });
  const [count, size] = [(samples) => `${median(samples)}`, (samples) => mib(median(samples))];
  compare("a new node's time until it serves", "start", ms, 1.5);
  compare("its requests to the store until then", "requests", count, 1.2);
  compare(`its requests in ${IDLE_MINUTES} idle minutes`, "idle", count, 1.2);
  compare("its server's memory after those", "memory", size, 1.5);
  compare("its database", "database", size, 1.5);
  if (many.create.includes(-1)) throw new Error("A create read no layer");
  const most = Math.max(...many.create);
  const first = "1,500,000 templates: requests of a first create, before it reads a layer";
  row(first, { ours: `${most}`, value: most, unit: "", atMost: 4 });
  compare("a first page of 50", "page", ms);
}
