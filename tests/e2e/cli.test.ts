import { afterAll, beforeAll, expect, test } from "bun:test";
import {
  chmodSync,
  mkdirSync,
  mkdtempSync,
  readdirSync,
  readFileSync,
  rmSync,
  statSync,
  symlinkSync,
  writeFileSync,
} from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { pushImage, startRegistry } from "../support/registry.ts";
import { BINARY, useServer } from "../support/server.ts";
import { tarOf } from "../support/tar.ts";

const server = useServer();
const folder = mkdtempSync(join(tmpdir(), "aenv-cli-"));
let id: string;

const environment = () => ({
  PATH: process.env.PATH,
  AENV_URL: server.url,
  AENV_API_KEY: server.apiKey,
  AENV: BINARY,
  ID: id,
});

async function ok(...args: string[]) {
  const { code, stdout, stderr } = await server.cli(args);
  expect(code, stderr).toBe(0);
  return stdout.trim();
}

async function bash(script: string) {
  const child = Bun.spawn(["bash", "-c", script], { env: environment(), cwd: folder, stderr: "pipe" });
  const [code, stdout, stderr] = await Promise.all([child.exited, child.stdout.text(), child.stderr.text()]);
  return { code, stdout, stderr };
}

/** Runs the CLI on a terminal, between two readings of that terminal's modes. */
function onTerminal(...args: string[]) {
  let [screen, seen] = ["", 0];
  const script = 'before=$(stty -g); "$AENV" "$@"; code=$?; [ "$before" = "$(stty -g)" ] && echo "restored $code"';
  const child = Bun.spawn(["bash", "-c", script, "-", ...args], {
    env: environment(),
    terminal: { cols: 100, rows: 30, data: (_, bytes) => (screen += Buffer.from(bytes).toString()) },
  });
  return {
    terminal: child.terminal,
    type: (text: string) => child.terminal.write(text),
    async sees(text: string) {
      for (const end = Date.now() + 20_000; !screen.includes(text, seen) && Date.now() < end; ) await Bun.sleep(20);
      expect(screen.slice(seen)).toContain(text);
      seen = screen.indexOf(text, seen) + text.length;
    },
    async [Symbol.asyncDispose]() {
      child.terminal.close();
      await child.exited;
    },
  };
}

beforeAll(async () => {
  id = await ok("start", "-d", "--env", "A=1", "--env", "B=x=y", "--metadata", "k &=%41 é");
});
afterAll(() => rmSync(folder, { recursive: true, force: true }));

test("list filters, and is JSON in a pipe and a table on a terminal", async () => {
  expect(JSON.parse(await ok("ls", "--metadata", "k &=%41 é"))).toMatchObject([{ sandboxID: id, state: "running" }]);
  expect(await ok("ls", "--state", "paused")).toBe("[]");
  await using session = onTerminal("ls");
  await session.sees("TEMPLATE");
  await session.sees(id);
});

test("exec passes arguments, user, folder and variables as they are", async () => {
  const script = 'echo "$A $B $C $PWD $(id -un) $*"; echo oops >&2; exit 7';
  const flags = ["--user", "root", "--cwd", "/tmp", "-e", "C=$3"];
  expect(await server.cli(["exec", id, ...flags, "sh", "-c", script, "-", "--help", "", "a  *"])).toMatchObject({
    code: 7,
    stdout: "1 x=y $3 /tmp root --help  a  *\n",
    stderr: "oops\n",
  });
});

test("exec exits as a shell would", async () => {
  expect((await server.cli(["exec", id, "sh", "-c", "kill -9 $$"])).code).toBe(137);
  expect(await server.cli(["exec", id, "nope"])).toMatchObject({ code: 127, stderr: expect.stringContaining("nope") });
  expect((await server.cli(["exec", id, "/etc/passwd"])).code).toBe(126);
  expect((await server.cli(["exec", id, "--cwd", "/nope", "true"])).code).toBe(1);
});

test("exec streams binary data both ways, to a slow reader too", async () => {
  const script = 'head -c 4000000 /dev/urandom >in; cat in | "$AENV" exec $ID cat | (sleep 1; cmp - in)';
  expect(await bash(script)).toEqual({ code: 0, stdout: "", stderr: "" });
});

test("exec ends quietly when either end of a pipe stops early", async () => {
  expect(await bash('yes | "$AENV" exec $ID head -n1')).toEqual({ code: 0, stdout: "y\n", stderr: "" });
  expect(await bash('"$AENV" exec $ID yes | head -n1')).toEqual({ code: 0, stdout: "y\n", stderr: "" });
  expect((await server.cli(["exec", id, "pidof", "yes"])).code).toBe(1);
});

test("exec hands SIGINT to the program", async () => {
  const script = 'trap "echo caught; exit 5" INT; sh -c "echo ready; exec sleep 100"';
  const child = Bun.spawn([BINARY, "exec", id, "bash", "-c", script], { env: environment() });
  let output = "";
  for await (const chunk of child.stdout) {
    output += Buffer.from(chunk);
    if (output === "ready\n") child.kill("SIGINT");
  }
  expect([await child.exited, output]).toEqual([5, "ready\ncaught\n"]);
});

test("connect is a terminal: size, resize, Ctrl-C, ordered input and the exit code", async () => {
  await using session = onTerminal("connect", id);
  await session.sees("$ ");
  session.type("stty size\r");
  await session.sees("30 100");
  session.terminal.resize(120, 40);
  session.type('until [ "$(stty size)" = "40 120" ]; do sleep 0.1; done; echo re""sized\r');
  await session.sees("resized");
  session.type("sh -c 'echo sl\"\"eeping; exec sleep 100'\r");
  await session.sees("sleeping");
  session.type("\x03");
  await session.sees("$ ");
  for (const key of "echo $? $((1234567890 + 1)); exit 3\r") {
    session.type(key);
    await Bun.sleep(1);
  }
  await session.sees("130 1234567891");
  await session.sees("restored 3");
});

test("a pause ends a shell and restores its terminal; exec says how to resume, and connect does", async () => {
  await using session = onTerminal("cn", id);
  await session.sees("$ ");
  await ok("pause", id);
  await session.sees("is paused");
  await session.sees("restored 130");
  await ok("pause", id);
  expect(await server.cli(["exec", id, "true"])).toMatchObject({
    code: 1,
    stderr: expect.stringContaining(`aenv resume ${id}`),
  });
  expect(await server.cli(["connect", id], { stdin: "echo $A; exit 4" })).toMatchObject({ code: 4, stdout: "1\n" });
  await ok("resume", id);
  await ok("timeout", id, "3600");
});

test("a folder goes up and comes back with its modes and odd names", async () => {
  const source = join(folder, "tree");
  mkdirSync(`${source}/sub/empty`, { recursive: true });
  const files = { "-x $(a) é%41+#?.sh": 0o755, "sub/secret": 0o600, "sub/none": 0o444 };
  for (const [name, mode] of Object.entries(files)) {
    writeFileSync(`${source}/${name}`, name === "sub/none" ? "" : crypto.getRandomValues(new Uint8Array(600_000)));
    chmodSync(`${source}/${name}`, mode);
  }
  chmodSync(`${source}/sub`, 0o750);
  await ok("upload", id, source, "new/parent/");
  await ok("download", id, "new/parent/tree", `${folder}/back`);
  const describe = (top: string) =>
    readdirSync(top, { recursive: true })
      .sort()
      .map((name) => {
        const stats = statSync(`${top}/${name}`);
        return [name, stats.mode, stats.isFile() && Bun.hash(readFileSync(`${top}/${name}`))];
      });
  expect(describe(`${folder}/back`)).toEqual(describe(source));

  const again = ["download", id, "new/parent/tree/sub/secret", `${folder}/back/sub`];
  expect(await server.cli(again)).toMatchObject({ code: 1, stderr: expect.stringContaining("--force") });
  await ok(...again, "--force");
  symlinkSync("secret", `${source}/sub/link`);
  const linked = await server.cli(["upload", id, `${source}/sub`, "/tmp", "--user", "root"]);
  expect(linked).toMatchObject({ code: 1, stderr: expect.stringContaining("sub/link") });
  expect(await ok("exec", id, "-u", "root", "stat", "-c", "%U %a", "/tmp/sub/secret")).toBe("root 600");
});

test("forks and snapshots carry the sandbox's files", async () => {
  await ok("exec", id, "sh", "-c", "echo kept >/tmp/mark");
  const children = (await ok("fork", id, "--count", "2")).split("\n");
  const snapshot = await ok("snapshot", "create", id, "--name", "saved");
  expect(JSON.parse(await ok("snap", "ls", "--sandbox-id", id))).toMatchObject([{ snapshotID: snapshot }]);
  children.push(await ok("start", snapshot, "-d"));
  for (const child of children) expect(await ok("exec", child, "cat", "/tmp/mark")).toBe("kept");
  await ok("rm", ...children);
  await ok("snap", "rm", snapshot);
  expect([JSON.parse(await ok("ls")).length, await ok("snap", "ls")]).toEqual([1, "[]"]);
});

test("logs tells a sandbox's life, and follows it until it is deleted", async () => {
  const own = await ok("start", "-d", "--auto-resume");
  const following = server.cli(["logs", own, "--follow", "-o", "table"]);
  await ok("pause", own);
  await ok("exec", own, "true");
  const lines = (await ok("logs", own)).split("\n").map((line) => JSON.parse(line));
  expect(lines.map(({ message }) => message).join()).toMatch(/started.*paused.*resumed/);
  await ok("rm", own);
  expect(await following).toMatchObject({
    code: 0,
    stdout: expect.stringMatching(/^\S+ info +Sandbox started.*resumed/s),
  });
  expect(await server.cli(["logs", "absent"])).toMatchObject({ code: 1, stdout: "" });
});

test("a pause without memory keeps the disk alone", async () => {
  const own = await ok("start", "-d");
  await ok("exec", own, "sh", "-c", "echo disk >~/mark; echo memory >/dev/shm/mark");
  await ok("pause", own, "--no-memory");
  await ok("resume", own);
  expect(await ok("exec", own, "sh", "-c", "cat ~/mark /dev/shm/mark; true")).toBe("disk");
  await ok("rm", own);
}, 240_000);

test("pull makes a template that waits for its port", async () => {
  await using registry = await startRegistry();
  const image = await pushImage(registry, "team/my.app:1", { layers: [tarOf([{ path: "hello", content: "hi" }])] });
  const listen = "/dev/.aenv/bin/busybox httpd -f -p 8080";
  const templateID = await ok("pull", image, "--cpu", "1", "--mem", "256", "--start-cmd", listen, "--probe", "8080");
  await ok("template", "watch", "my-app");
  expect(JSON.parse(await ok("templates", "ls"))).toContainEqual(
    expect.objectContaining({ templateID, memoryMB: 256 }),
  );
  expect(await server.cli(["start", "my-app"], { stdin: 'echo "$(</hello)"' })).toMatchObject({
    code: 0,
    stdout: "hi\n",
  });
  await ok("template", "rm", "my-app");
  expect(await server.cli(["pull", `${registry.host}/absent`])).toMatchObject({ code: 1, stdout: "" });
});

test("auth saves only what the server accepts", async () => {
  const env = { XDG_CONFIG_HOME: folder, AENV_URL: "", AENV_API_KEY: "", AENV_HOME_PATH: folder };
  const wrong = await server.cli(["auth", "--url", server.url, "--api-key", "wrong"], { env });
  expect(wrong).toMatchObject({ code: 1, stderr: expect.stringMatching(/^aenv: the API key is wrong.*\n$/) });
  expect(readdirSync(folder)).not.toContain("aenv");
  expect((await server.cli(["auth", "--url", server.url], { env, stdin: server.apiKey })).code).toBe(0);
  expect((await server.cli(["ls"], { env })).code).toBe(0);
});

test("a credentials file from Windows works", async () => {
  const env = { AENV_URL: "", AENV_API_KEY: "", XDG_CONFIG_HOME: join(folder, "windows") };
  mkdirSync(join(folder, "windows/aenv"), { recursive: true });
  const text = `\ufeffurl = "${server.url}" \r\n api_key = "${server.apiKey}"\r\n`;
  writeFileSync(join(folder, "windows/aenv/credentials"), text);
  expect(await server.cli(["ls"], { env })).toMatchObject({ code: 0, stdout: expect.stringContaining(id) });
});

test("an unknown template is one line that names it", async () => {
  expect(await server.cli(["start", "nope"])).toMatchObject({
    code: 1,
    stderr: expect.stringMatching(/^aenv: .*nope.*\n$/),
  });
});

test("bash completes commands and live IDs", async () => {
  const complete = async (line: string, word: string) => {
    const call = `COMP_LINE='${line}' COMP_POINT=${line.length} _aenv "$AENV" '${word}'`;
    return (await bash(`source <("$AENV" completion bash); ${call}; echo "\${COMPREPLY[*]}"`)).stdout.trim();
  };
  expect(await complete("aenv pa", "pa")).toBe("pause");
  expect(await complete("aenv ls --state=r", "r")).toBe("running");
  expect(await complete("aenv exec ", "")).toContain(id);
});
