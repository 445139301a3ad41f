import { afterEach, describe, expect } from "bun:test";
import { mkdtempSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { CLIENTS, VERSIONS } from "../../support/prepare-clients.ts";
import { pushImage, startRegistry } from "../../support/registry.ts";
import { create, run } from "../../support/sandbox.ts";
import { useServer } from "../../support/server.ts";
import { tarOf } from "../../support/tar.ts";
import { eventually } from "../../support/test-server.ts";
import { runClient, spawnClient, succeed, testWith } from "./client.ts";

const server = useServer();
const test = testWith(CLIENTS.cli);
afterEach(() => server.deleteSandboxes());

const e2b = async (...args) => (await succeed(CLIENTS.cli, server, args)).stdout.trim();
const json = async (...args) => JSON.parse(await e2b(...args, "--format", "json"));
const jsonLines = async (...args) => Bun.JSONL.parse(await e2b(...args, "--format", "json"));

describe(`E2B CLI ${VERSIONS.cli}`, () => {
  test("sandbox create, exec, metrics, pause, list, resume, info, logs and kill", async () => {
    const id = await e2b("sandbox", "create", "--detach", "--timeout", "1800");
    const exec = ["sandbox", "exec", "-u", "root", "-e", "A=1", id, "echo $(whoami) $A $(cat); exit 3"];
    const piped = await runClient(CLIENTS.cli, server, exec, { stdin: new Blob(["piped"]) });
    expect(piped).toMatchObject({ code: 3, stdout: "root 1 piped\n" });

    await eventually(async () => (await server.api("GET", `/sandboxes/${id}/metrics`)).body.length !== 0);
    expect((await jsonLines("sandbox", "metrics", id))[0]).toMatchObject({ cpuCount: 1 });
    await e2b("sandbox", "pause", id);
    expect(await e2b("sandbox", "list", "--state", "paused")).toContain(id);
    await e2b("sandbox", "resume", id);
    expect(await json("sandbox", "info", id)).toMatchObject({ sandboxId: id, state: "running" });
    expect(await e2b("sandbox", "logs", id)).toMatch(/INFO.*paused/i);
    await e2b("sandbox", "kill", id);
    expect(await json("sandbox", "list")).toEqual([]);
  });

  test("sandbox connect gives a terminal", async () => {
    const { sandboxId } = await create();
    let screen = "";
    const terminal = { cols: 101, rows: 31, data: (_, bytes) => (screen += Buffer.from(bytes).toString()) };
    const child = spawnClient(CLIENTS.cli, server, ["sandbox", "connect", sandboxId], { terminal, stderr: undefined });
    await eventually(() => screen.includes("$ ") || child.exitCode !== null, "a prompt");
    child.terminal.write("stty size; exit\r");
    await eventually(() => screen.includes("31 101") || child.exitCode !== null, "the size");
    expect(await child.exited, screen).toBe(0);
    expect(screen).toContain("31 101");
    child.terminal.close();
  });

  test("sandbox snapshot create, list and delete", async () => {
    const { sandboxId } = await create();
    await e2b("sandbox", "snapshot", "create", sandboxId, "--name", "saved");
    const [{ snapshotId }] = await json("sandbox", "snapshot", "list", sandboxId);
    expect(snapshotId).toContain("saved");
    await e2b("sandbox", "snapshot", "delete", snapshotId);
    expect((await server.api("GET", "/snapshots")).body).toEqual([]);
  });

  test("template create, list, publish and delete", async () => {
    await using registry = await startRegistry();
    const image = await pushImage(registry, "tiny", { layers: [tarOf([{ path: "from-image", content: "image\n" }])] });
    const context = mkdtempSync(join(tmpdir(), "context-"));
    writeFileSync(join(context, "note"), "copied\n");
    // The image has no programs, so the commands keep to bash's own.
    const steps = [`FROM ${image}`, "COPY note /note", "RUN echo $(</from-image) $(</note) > /both"];
    writeFileSync(join(context, "Dockerfile"), steps.join("\n"));
    await e2b("template", "create", "tiny", "--path", context, "--cpu-count", "1", "--memory-mb", "256");
    expect(await run(await create("tiny"), "echo $USER $(</both)")).toBe("user image copied");
    expect(await e2b("template", "list")).toMatch(/tiny\s+1\s+256/);
    await e2b("template", "publish", "tiny", "--yes");
    await e2b("template", "delete", "tiny", "--yes");
    expect((await server.api("GET", "/templates/aliases/tiny")).status).toBe(404);
  });
});
