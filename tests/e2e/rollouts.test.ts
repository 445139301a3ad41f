import { afterEach, expect, test } from "bun:test";
import { Sandbox } from "e2b";
import { create, fork, PATIENT, run } from "../support/sandbox.ts";
import { useServer } from "../support/server.ts";
import { eventually } from "../support/test-server.ts";

const server = useServer();
afterEach(() => server.deleteSandboxes());

const detail = async ({ sandboxId }) => (await server.api("GET", `/sandboxes/${sandboxId}`)).body;

test("a rollback brings back memory and files, again and again, under the same ID, token and deadline", async () => {
  const sandbox = await create();
  const { pid } = await sandbox.commands.run("sleep 9999", { background: true, timeoutMs: 0 });
  await run(sandbox, "echo then | tee file > /dev/shm/memory; sync");
  const { snapshotId } = await sandbox.createSnapshot(PATIENT);
  const { endAt } = await detail(sandbox);
  for (const paused of [false, false, true]) {
    await run(sandbox, `echo now | tee file > /dev/shm/memory; sync; kill ${pid}`);
    if (paused) await sandbox.pause(PATIENT);
    expect(await server.cli(["rollback", sandbox.sandboxId, snapshotId])).toMatchObject({ code: 0 });
    expect(await run(sandbox, `kill -0 ${pid} && cat file /dev/shm/memory && hostname`)).toBe(
      `then\nthen\n${sandbox.sandboxId}`,
    );
    await eventually(async () => (await server.vmmPids()).length === 1);
    if (!paused) expect((await detail(sandbox)).endAt).toBe(endAt);
  }
  expect((await server.api("POST", `/sandboxes/${sandbox.sandboxId}/rollback`, { snapshotID: "none" })).status).toBe(
    404,
  );
  await sandbox.setTimeout(1000);
  await eventually(async () => (await detail(sandbox)).code === 404);
});

test("a whole job is paused, resumed and deleted by its label, with a result for each sandbox", async () => {
  const first = await create("base", { metadata: { job: "a b" } });
  const job = [first, ...(await fork(first, 2))];
  const other = await create("base", { metadata: { job: "other" } });
  await first.pause(PATIENT);
  const states = () => Promise.all([...job, other].map(async (sandbox) => (await detail(sandbox)).state));
  for (const [verb, state] of [
    ["pause", "paused"],
    ["resume", "running"],
    ["delete", undefined],
  ]) {
    const { code, stdout } = await server.cli([verb, "--metadata", "job=a b"]);
    expect([code, new Set(JSON.parse(stdout))]).toEqual([
      0,
      new Set(job.map(({ sandboxId }) => ({ sandboxID: sandboxId }))),
    ]);
    expect(await states()).toEqual([state, state, state, "running"]);
  }
  expect((await server.api("POST", "/bulk/delete", { metadata: {} })).status).toBe(400);
  expect((await server.cli(["delete"])).code).toBe(2);
});

test("the tree shows what came from what, through a parent that is gone", async () => {
  const root = await create();
  const [child] = await fork(root);
  await child.createSnapshot({ name: "point", ...PATIENT });
  const grandchild = await create("point");
  const lines = [
    `└─ ${child.sandboxId} (running)`,
    "   └─ snapshot point:default",
    `      └─ ${grandchild.sandboxId} (running)`,
  ];
  const tree = async () => (await server.cli(["tree"])).stdout;
  expect(await tree()).toContain([`template base:default\n└─ ${root.sandboxId} (running)`, ...lines].join("\n   "));
  await root.kill();
  expect(await tree()).toContain([`${root.sandboxId} (gone)`, ...lines].join("\n"));
});

test("an idle timeout pauses a quiet sandbox but never a working one; traffic wakes it, and it still expires", async () => {
  const start = async () => {
    const { body } = await server.api("POST", "/v2/sandboxes", { templateID: "base", timeout: 900, idleTimeout: 3 });
    return Sandbox.connect(body.sandboxID, { timeoutMs: 1000 });
  };
  const working = await start();
  await (await working.commands.run("sleep 9999", { background: true, timeoutMs: 0 })).disconnect();
  const quiet = await start();
  const { endAt } = await detail(quiet);
  const dozed = () => eventually(async () => (await detail(quiet)).dormant);
  await dozed();
  expect(await run(quiet, "echo awake")).toBe("awake");
  await dozed();
  expect([(await detail(working)).state, (await detail(quiet)).endAt]).toEqual(["running", endAt]);
  expect((await server.cli(["logs", quiet.sandboxId])).stdout).toContain("idle for 3 s");
  await quiet.setTimeout(3000);
  await server.restart();
  await eventually(async () => (await detail(quiet)).code === 404);
});

test("aenv bench measures a server, and leaves nothing behind", async () => {
  const before = (await server.api("GET", "/snapshots")).body;
  const { lifecycle, density, vmm } = JSON.parse(
    (await server.cli(["bench", "--json", "--rounds", "2", "--sandboxes", "3"])).stdout,
  );
  expect(vmm).toMatch(/QEMU|Firecracker/);
  expect(lifecycle.map(({ operation }) => operation)).toEqual([
    "create",
    "snapshot",
    "fork",
    "pause",
    "resume",
    "rollback",
    "delete",
  ]);
  expect(density.overcommit).toBeGreaterThan(1);
  expect([
    (await server.api("GET", "/v2/sandboxes")).body,
    (await server.api("GET", "/snapshots")).body.length,
  ]).toEqual([[], before.length]);
});
