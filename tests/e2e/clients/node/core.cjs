// The SDK is loaded by its path, since a bare name would find the newer one in this checkout.
const assert = require("node:assert/strict");
const { mkdtempSync, writeFileSync } = require("node:fs");
const { tmpdir } = require("node:os");
const { join } = require("node:path");
const { test } = require("node:test");
const { Sandbox, Template, ...errors } = require(join(process.env.NODE_PATH, "e2b"));

const PATIENT = { timeoutMs: 1_800_000, requestTimeoutMs: 600_000 };

async function create(context, template = "base", options = {}) {
  const sandbox = await Sandbox.create(template, { ...PATIENT, ...options });
  context.after(() => sandbox.kill());
  return sandbox;
}

async function run(sandbox, command) {
  return (await sandbox.commands.run(command, { timeoutMs: 0 })).stdout.trim();
}

test("list, pause, connect and kill", async (context) => {
  const metadata = { "run id": "a&b=c/100% é+" };
  const sandbox = await create(context, "base", { metadata, envs: { GREETING: "hello" } });
  const reader = await sandbox.commands.run("head -n 1", { background: true, stdin: true, timeoutMs: 0 });
  await reader.disconnect();
  assert.equal(await sandbox.betaPause(), true);
  const listed = await Sandbox.list({ query: { metadata, state: ["paused"] } }).nextItems();
  assert.deepEqual(
    listed.map(({ sandboxId }) => sandboxId),
    [sandbox.sandboxId],
  );

  const again = await Sandbox.connect(sandbox.sandboxId, PATIENT);
  const reconnected = await again.commands.connect(reader.pid, { timeoutMs: 0 });
  await again.commands.sendStdin(reader.pid, "resumed\n");
  assert.equal((await reconnected.wait()).stdout, "resumed\n");
  assert.equal(await run(again, "echo $GREETING"), "hello");
  await assert.rejects(run(again, "exit 3"), { exitCode: 3 });
  await again.kill();
  assert.equal(await again.isRunning(), false);
  await assert.rejects(again.getInfo(), errors.NotFoundError);
});

test("files, a watcher, a signed URL and a terminal", async (context) => {
  const sandbox = await create(context);
  await sandbox.files.makeDir("watched");
  let onEvent;
  const event = new Promise((resolve) => (onEvent = resolve));
  const watcher = await sandbox.files.watchDir("watched", onEvent, { timeoutMs: 0 });
  await sandbox.files.write("watched/é.txt", "text");
  assert.equal((await event).name, "é.txt");
  await watcher.stop();
  assert.equal(await sandbox.files.read("watched/é.txt"), "text");
  assert.equal(await (await fetch(await sandbox.downloadUrl("watched/é.txt"))).text(), "text");
  await assert.rejects(sandbox.files.read("missing"), errors.NotFoundError);

  const output = [];
  const terminal = await sandbox.pty.create({ rows: 31, cols: 101, timeoutMs: 0, onData: (data) => output.push(data) });
  await sandbox.pty.sendInput(terminal.pid, Buffer.from("stty size; exit\n"));
  await terminal.wait();
  assert.match(Buffer.concat(output).toString(), /31 101/);
});

test("a template build with COPY", async (context) => {
  const fileContextPath = mkdtempSync(join(tmpdir(), "context-"));
  writeFileSync(join(fileContextPath, "note"), "copied");
  const template = Template({ fileContextPath }).fromTemplate("base").copy("note", "/home/user/");
  await Template.build(template, { alias: "old-js", cpuCount: 1, memoryMB: 256 });
  assert.equal(await run(await create(context, "old-js"), "cat note"), "copied");
});
