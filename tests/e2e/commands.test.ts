import { beforeAll, expect, test } from "bun:test";
import { Code, createClient } from "@connectrpc/connect";
import { createFetchClient } from "@connectrpc/connect/protocol";
import { createTransport } from "@connectrpc/connect/protocol-connect";
import { AuthenticationError, InvalidArgumentError, NotFoundError, Sandbox, TimeoutError } from "e2b";
import { Process, Signal } from "../../src/http/envd/gen/process_pb.ts";
import { useServer } from "../support/server.ts";

const server = useServer();
let sandbox: Sandbox;

beforeAll(async () => {
  sandbox = await Sandbox.create({ timeoutMs: 600_000, envs: { FROM_SANDBOX: "sandbox", BOTH: "sandbox" } });
});

const run = async (command: string, options = {}) => (await sandbox.commands.run(command, options)).stdout;
const startCat = (box = sandbox) => box.commands.run("cat", { background: true, stdin: true, timeoutMs: 0 });
const byTag = (value: string) => ({ selector: { case: "tag", value } }) as const;

async function until(condition: () => unknown) {
  while (!(await condition())) await Bun.sleep(20);
}

/** A client in the binary encoding, for what the SDK does not expose. */
function rawClient(headers = {}) {
  const routing = {
    "e2b-sandbox-id": sandbox.sandboxId,
    "e2b-sandbox-port": "49983",
    "x-access-token": sandbox.envdAccessToken,
  };
  const transport = createTransport({
    baseUrl: server.url,
    httpClient: createFetchClient((request) => {
      for (const [name, value] of Object.entries({ ...routing, ...headers })) request.headers.set(name, value);
      return fetch(request);
    }),
    useBinaryFormat: true,
    interceptors: [],
    acceptCompression: [],
    sendCompression: null,
    compressMinBytes: 0,
    readMaxBytes: 1 << 24,
    writeMaxBytes: 1 << 24,
  });
  return createClient(Process, transport);
}

test("a command gives its output, and its status when it fails", async () => {
  const done = await sandbox.commands.run("echo out; echo err >&2");
  expect(done).toEqual({ exitCode: 0, error: undefined, stdout: "out\n", stderr: "err\n" });
  await expect(run("exit 3")).rejects.toMatchObject({ exitCode: 3, error: "exit status 3" });
  await expect(run("kill -SEGV $$")).rejects.toMatchObject({ exitCode: -1, error: "signal: segmentation fault" });
});

test("the user, folder and environment can be chosen", async () => {
  const show = 'echo "$(id -un) $PWD $FROM_SANDBOX $BOTH"';
  expect(await run(show)).toBe("user /home/user sandbox sandbox\n");
  expect(await run(show, { user: "root", cwd: "/tmp", envs: { BOTH: "own" } })).toBe("root /tmp sandbox own\n");
  expect(await run("id -un", { user: "0" })).toBe("root\n");
  await expect(run("true", { user: "stranger" })).rejects.toBeInstanceOf(AuthenticationError);
  await expect(run("true", { cwd: "/nowhere" })).rejects.toBeInstanceOf(InvalidArgumentError);
});

test("a background command is listed, shared by its subscribers, and killed", async () => {
  const first = await sandbox.commands.run("cat", { background: true, stdin: true, envs: { A: "1" }, cwd: "/tmp" });
  const listed = { pid: first.pid, cmd: "/bin/bash", args: ["-l", "-c", "cat"], envs: { A: "1" }, cwd: "/tmp" };
  expect(await sandbox.commands.list()).toContainEqual(listed);
  const second = await sandbox.commands.connect(first.pid);
  await first.sendStdin("both");
  await until(() => first.stdout === "both" && second.stdout === "both");
  expect(await first.kill()).toBe(true);
  await expect(second.wait()).rejects.toMatchObject({ exitCode: -1, error: "signal: killed" });
  expect(await sandbox.commands.list()).not.toContainEqual(listed);
  expect(await first.kill()).toBe(false);
  await expect(sandbox.commands.connect(999_999)).rejects.toBeInstanceOf(NotFoundError);
});

test("connecting to a command that has just ended gives its status", async () => {
  const command = await sandbox.commands.run("exit 7", { background: true });
  await command.wait().catch(() => {});
  await expect((await sandbox.commands.connect(command.pid)).wait()).rejects.toMatchObject({ exitCode: 7 });
});

test("a timeout kills its PID alone", async () => {
  const script = "setsid sleep 600 >/dev/null 2>&1 & echo $!; exec sleep 600";
  const command = await sandbox.commands.run(script, { background: true, timeoutMs: 3000 });
  await expect(command.wait()).rejects.toBeInstanceOf(TimeoutError);
  await until(async () => !(await sandbox.commands.list()).some(({ pid }) => pid === command.pid));
  await run(`kill ${Number.parseInt(command.stdout, 10)}`);
});

test.each([1, 100])("a timeout of %d days does not fire early", async (days) => {
  const client = rawClient({ "connect-timeout-ms": String(days * 86_400_000) });
  const events = await Array.fromAsync(client.start({ process: { cmd: "sleep", args: ["0.2"] } }));
  expect(events.at(-1).event.event.value).toMatchObject({ exitCode: 0, exited: true, status: "exit status 0" });
});

test("a tag names a process, and a silent stream gets keepalives", async () => {
  const client = rawClient({ "keepalive-ping-interval": "1" });
  const events = client.start({ process: { cmd: "cat" }, tag: "quiet" })[Symbol.asyncIterator]();
  const next = async () => (await events.next()).value.event.event;
  const { pid } = (await next()).value;
  expect((await next()).case).toBe("keepalive");
  expect((await client.list({})).processes).toContainEqual(expect.objectContaining({ pid, tag: "quiet" }));
  await client.sendSignal({ process: byTag("quiet"), signal: Signal.SIGTERM });
  let last = await next();
  while (last.case === "keepalive") last = await next();
  expect(last.value).toMatchObject({ exitCode: -1, exited: false, status: "signal: terminated" });
  await expect(client.closeStdin({ process: byTag("other") })).rejects.toMatchObject({ code: Code.NotFound });
});

test("streamed input arrives while its request is still open", async () => {
  const cat = await startCat();
  const input = sandbox.commands.streamInput(cat.pid);
  for (const text of ["one", "two"]) {
    await input.send(text);
    await until(() => cat.stdout.endsWith(text));
  }
  await input.close();
  await cat.closeStdin();
  expect((await cat.wait()).stdout).toBe("onetwo");
  await expect(sandbox.commands.streamInput(cat.pid).close()).rejects.toBeInstanceOf(NotFoundError);
});

test("input to a command that has no stdin says so", async () => {
  const command = await sandbox.commands.run("sleep 600", { background: true });
  await expect(sandbox.commands.sendStdin(command.pid, "x")).rejects.toThrow("takes no input");
  await expect(sandbox.pty.resize(command.pid, { cols: 1, rows: 1 })).rejects.toThrow("has no terminal");
  await command.kill();
});

test("a terminal has a size, and can be resized and reconnected to", async () => {
  let screen = "";
  const onData = (data: Uint8Array) => {
    screen += Buffer.from(data).toString();
  };
  const terminal = await sandbox.pty.create({ cols: 100, rows: 30, onData });
  const type = (text: string) => sandbox.pty.sendInput(terminal.pid, Buffer.from(text));
  await type("stty size\n");
  await until(() => screen.includes("30 100"));
  await terminal.disconnect();
  await sandbox.pty.resize(terminal.pid, { cols: 50, rows: 20 });
  const again = await sandbox.pty.connect(terminal.pid, { onData });
  await type("stty size; exit\n");
  expect((await again.wait()).exitCode).toBe(0);
  expect(screen).toContain("20 50");
});

test("a terminal takes and erases characters outside ASCII, with no complaint about its locale", async () => {
  let screen = "";
  const onData = (data: Uint8Array) => {
    screen += Buffer.from(data).toString();
  };
  const terminal = await sandbox.pty.create({ cols: 100, rows: 30, onData });
  await until(() => screen.includes("$ "));
  await sandbox.pty.sendInput(terminal.pid, Buffer.from("echo é€\x7f$((6 * 7)); exit\n"));
  await terminal.wait();
  expect(screen).toContain("é42");
  expect(screen).not.toContain("locale");
});

test("a character that is split between two writes arrives whole", async () => {
  expect(await run(String.raw`printf '\xe2\x82'; sleep 0.3; printf '\xac'`)).toBe("€");
});

test("a background cat takes input through six pauses", async () => {
  const box = await Sandbox.create();
  let cat = await startCat(box);
  for (let cycle = 0; cycle < 6; cycle++) {
    const ended = cat.wait().catch((error) => error);
    await box.pause();
    expect(await ended).toBeInstanceOf(TimeoutError);
    await box.connect();
    cat = await box.commands.connect(cat.pid, { timeoutMs: 0 });
    const bulk = String(cycle).repeat(8000);
    await box.commands.sendStdin(cat.pid, bulk);
    await box.commands.sendStdin(cat.pid, "ping");
    await until(() => cat.stdout.endsWith("ping"));
    expect(cat.stdout).toBe(`${bulk}ping`);
  }
  expect(await box.commands.list()).toMatchObject([{ pid: cat.pid, args: ["-l", "-c", "cat"] }]);
  await box.kill();
});

test("a dead subscriber never blocks a live one", async () => {
  const client = rawClient();
  const process = { cmd: "bash", args: ["-c", "read; dd if=/dev/zero bs=1M count=64 2>/dev/null"] };
  const dead = client.start({ process, tag: "flood" })[Symbol.asyncIterator]();
  await dead.next();
  let received = 0;
  for await (const { event } of client.connect({ process: byTag("flood") })) {
    if (event.event.case === "start") await client.closeStdin({ process: byTag("flood") });
    if (event.event.case === "data") received += event.event.value.output.value.length;
  }
  expect(received).toBe(64 << 20);
  const rest = Array.fromAsync({ [Symbol.asyncIterator]: () => dead });
  await expect(rest).rejects.toMatchObject({ code: Code.ResourceExhausted });
});

test("stdin is empty unless asked for, and carries any bytes", async () => {
  expect(await sandbox.commands.run("cat")).toMatchObject({ exitCode: 0, stdout: "" });
  const count = await sandbox.commands.run("wc -c", { background: true, stdin: true });
  await count.sendStdin(new Uint8Array([0x00, 0x01, 0x02, 0xff]));
  await count.closeStdin();
  expect((await count.wait()).stdout.trim()).toBe("4");
});

test("1 GiB that nobody listens to neither blocks nor grows anything", async () => {
  const residentMiB = (status: string) => Number(/VmRSS:\s+(\d+)/.exec(status)[1]) / 1024;
  const sizes = async () => ({
    server: residentMiB(await Bun.file(`/proc/${server.pid}/status`).text()),
    agent: residentMiB(await sandbox.files.read("/proc/1/status")),
  });
  const before = await sizes();
  const script = "read; dd if=/dev/zero bs=1M count=1024 && touch /tmp/printed";
  const command = await sandbox.commands.run(script, { background: true, stdin: true, timeoutMs: 0 });
  await command.disconnect();
  await sandbox.commands.closeStdin(command.pid);
  while (!(await sandbox.files.exists("/tmp/printed"))) await Bun.sleep(250);
  const after = await sizes();
  expect(after.server - before.server).toBeLessThan(50);
  expect(after.agent - before.agent).toBeLessThan(10);
});

test("deleting a sandbox ends its streams with the reason", async () => {
  const box = await Sandbox.create();
  const ended = (await startCat(box)).wait().catch((error) => error);
  await box.kill();
  expect(await ended).toBeInstanceOf(TimeoutError);
  expect((await ended).message).toContain("sandbox was killed");
});
