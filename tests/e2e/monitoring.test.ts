import { beforeAll, expect, test } from "bun:test";
import { create } from "../support/sandbox.ts";
import { BINARY, useServer } from "../support/server.ts";
import { eventually } from "../support/test-server.ts";

const server = useServer();
let busy;
let paused;

beforeAll(async () => {
  [busy, paused] = await Promise.all([create(), create()]);
  await paused.pause();
}, 600_000);

test("/nodes describes this node, and /nodes/{id} its sandboxes", async () => {
  const { body: nodes } = await server.api("GET", "/nodes");
  expect(nodes).toMatchObject([{ status: "ready", sandboxCount: 1, sandboxPausedCount: 1 }]);
  const [{ id, metrics }] = nodes;
  const { memoryMB } = await busy.getInfo();
  expect(metrics.allocatedMemoryBytes).toBe(memoryMB * 2 ** 20);
  expect(metrics.memoryUsedBytes).toBeWithin(1, metrics.memoryTotalBytes);
  expect(metrics.disks[0].usedBytes).toBeWithin(1, metrics.disks[0].totalBytes);
  expect(server.home).toStartWith(metrics.disks[0].mountPoint);

  const { sandboxes } = (await server.api("GET", `/nodes/${id}`)).body;
  expect(sandboxes).toMatchObject([{ sandboxID: busy.sandboxId, template: "base", memoryMB }]);
  expect(sandboxes[0].privateBytes).toBeWithin(1, metrics.allocatedMemoryBytes);
  expect((await server.api("GET", "/nodes/other")).status).toBe(404);
  expect((await server.cli(["nodes", "-o", "table"])).stdout).toMatch(new RegExp(`^${id} .* ready +1 +1 `, "m"));
});

test("aenv top shows a sandbox at work: as JSON in a pipe, and live on a terminal until q", async () => {
  const loop = await busy.commands.run("while :; do :; done", { background: true, timeoutMs: 0 });
  await eventually(async () => JSON.parse((await server.cli(["top"])).stdout).sandboxes[0].cpuPercent > 5);
  await loop.kill();

  let screen = "";
  const top = Bun.spawn([BINARY, "top", "--interval", "1"], {
    env: { AENV_URL: server.url, AENV_API_KEY: server.apiKey, TERM: "xterm" },
    terminal: { cols: 160, rows: 20, data: (_, bytes) => (screen += Buffer.from(bytes)) },
  });
  await eventually(() => screen.split(busy.sandboxId).length > 2, "two frames");
  top.terminal.write("q");
  expect(await top.exited).toBe(0);
  await eventually(() => screen.endsWith("\x1b[?1049l"), "the old screen");
  top.terminal.close();
  expect(screen).not.toContain(paused.sandboxId);
});
