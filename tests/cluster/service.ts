/** Any node takes any request. */
import { expect, test } from "bun:test";
import { Sandbox, Template, Volume } from "e2b";
import { mark, markOf } from "../support/marks.ts";
import { fork, run } from "../support/sandbox.ts";
import { eventually } from "../support/test-server.ts";
import { createOn, infoOf, onlyOn, ownerOf, readThrough, stored, writeThrough } from "./support.ts";

/** A WebSocket server of one message, in the built-in image. */
const GREETER = `#!/bin/bash
while read -r name value && [ -n "$value" ]; do [[ \${name,,} = sec-websocket-key: ]] && key=\${value%$'\\r'}; done
accept=$(printf %s "$key"258EAFA5-E914-47DA-95CA-C5AB0DC85B11 | sha1sum | cut -c1-40 | xxd -r -p | base64)
printf 'HTTP/1.1 101 OK\\r\\nUpgrade: websocket\\r\\nConnection: Upgrade\\r\\nSec-WebSocket-Accept: %s\\r\\n\\r\\n\\x81\\x05hello' "$accept"
cat >/dev/null`;

export function serviceTests(world) {
  test("the SDK creates through one node, runs through a second and forks through a third", async () => {
    const [first, second, third] = world.nodes;
    const { sandboxId } = await Sandbox.create(first.sdk);
    await mark(second, sandboxId, "parent");
    const children = await fork(await Sandbox.connect(sandboxId, third.sdk), 2);
    await mark(first, children[0].sandboxId, "child");
    const ids = [sandboxId, ...children.map((child) => child.sandboxId)];
    expect(await Promise.all(ids.map((id, index) => markOf(world.nodes[index], id)))).toEqual([
      "parent",
      "child",
      "parent",
    ]);

    expect(await Sandbox.kill(sandboxId, second.sdk)).toBe(true);
    for (const node of world.nodes) expect((await node.api("GET", `/sandboxes/${sandboxId}`)).status).toBe(404);
    expect((await world.etcd.client().list("sandboxes/")).entries).toHaveLength(2);
  });

  test("streams, files, signed URLs, ports and WebSockets cross nodes", async () => {
    const [other, owner] = world.nodes;
    const [{ sandboxId }] = await createOn(world, owner, 1);
    const sandbox = await Sandbox.connect(sandboxId, other.sdk);

    let echoed = "";
    const cat = await sandbox.commands.run("cat", {
      background: true,
      stdin: true,
      timeoutMs: 0,
      onStdout: (text) => (echoed += text),
    });
    await sandbox.commands.sendStdin(cat.pid, "live");
    await eventually(() => echoed === "live");
    await cat.kill();

    const content = crypto.getRandomValues(new Uint8Array(4 << 20));
    await sandbox.files.write("blob", content.buffer);
    const signed = await fetch(await sandbox.downloadUrl("blob"));
    expect(Bun.hash(await signed.bytes())).toBe(Bun.hash(content));

    await sandbox.files.write("greeter", GREETER);
    await run(sandbox, "chmod +x greeter; echo page >index.html; httpd -p 8080");
    await sandbox.commands.run("nc -ll -p 8081 -e ./greeter", { background: true, timeoutMs: 0 });
    const page = await fetch(other.url, { headers: { host: sandbox.getHost(8080) } });
    expect(await page.text()).toBe("page\n");
    const headers = { "e2b-sandbox-id": sandboxId, "e2b-sandbox-port": "8081" };
    const greeting = () =>
      new Promise((resolve) => {
        const socket = new WebSocket(other.url.replace("http", "ws"), { headers });
        socket.onmessage = ({ data }) => resolve(data) ?? socket.close();
        socket.onclose = () => resolve(undefined);
      });
    expect(await eventually(greeting, "a greeting", 60_000)).toBe("hello");
  });

  test("a template that is built on one node starts lazily on another", async () => {
    const [reader, builder, entry] = world.nodes;
    const recipe = Template()
      .fromTemplate("base")
      .runCmd("dd if=/dev/urandom of=large bs=1M count=48; echo built >note");
    await onlyOn(world, [builder], () => Template.build(recipe, "lazy", { ...entry.sdk, cpuCount: 1, memoryMB: 512 }));
    expect(builder.log).toMatch(/Template ready.*template=lazy/);
    for (const node of world.nodes)
      expect((await node.api("GET", "/templates")).body.flatMap(({ names }) => names)).toContain("lazy");

    const fetched = async () => (await reader.api("GET", "/storage")).body.cache.fetchedBytes;
    const before = await fetched();
    const [sandbox] = await createOn(world, reader, 1, "lazy");
    expect([await ownerOf(world, sandbox.sandboxId), await run(sandbox, "cat note")]).toEqual([reader, "built"]);
    expect((await fetched()) - before).toBeWithin(1, 24 << 20);

    expect((await entry.api("DELETE", "/templates/lazy")).status).toBe(204);
    for (const node of world.nodes) expect((await node.api("GET", "/templates/lazy")).status).toBe(404);
  });

  test("after `aenv warm`, no node fetches anything to start a snapshot", async () => {
    const [first, , third] = world.nodes;
    const [sandbox] = await createOn(world, first, 1);
    await mark(first, sandbox.sandboxId, "warmed");
    const { snapshotId } = await sandbox.createSnapshot();
    await sandbox.kill();
    const { code, stdout } = await third.cli(["warm", snapshotId]);
    expect([
      code,
      JSON.parse(stdout)
        .map(({ nodeID }) => nodeID)
        .sort(),
    ]).toEqual([0, world.nodes.map(({ id }) => id).sort()]);
    const fetched = async () =>
      /^aenv_cache_fetched_bytes_total (\d+)/m.exec(
        await (await fetch(`${third.url}/metrics`, { headers: { "x-api-key": third.apiKey } })).text(),
      )[1];
    const before = await fetched();
    const [{ sandboxId }] = await createOn(world, third, 1, snapshotId);
    expect([await markOf(third, sandboxId), await fetched()]).toEqual(["warmed", before]);
    await Sandbox.deleteSnapshot(snapshotId, first.sdk);
  });

  test("a snapshot that was just taken starts on any node", async () => {
    const [other, owner] = world.nodes;
    const [sandbox] = await createOn(world, owner, 1);
    await mark(owner, sandbox.sandboxId, "fresh");
    await owner.api("POST", `/sandboxes/${sandbox.sandboxId}/snapshots`, { name: "fresh" });
    expect((await other.api("GET", "/snapshots/fresh")).status).toBe(200);
    await sandbox.kill();
    const [copy] = await createOn(world, other, 1, "fresh");
    expect(await markOf(owner, copy.sandboxId)).toBe("fresh");
  });

  test("of a burst of 12, a node of 2 GiB beside one of 16 gets far less than half; lists and bulk calls cover all", async () => {
    const [small, large, entry] = world.nodes;
    const burst = () =>
      Promise.all(
        Array.from({ length: 12 }, (_, index) =>
          Sandbox.create({ ...world.nodes[index % 3].sdk, metadata: { job: "burst" } }),
        ),
      );
    const ids = (await onlyOn(world, [small, large], burst)).map(({ sandboxId }) => sandboxId);
    const { body: listed } = await entry.api("GET", "/v2/sandboxes");
    expect(listed.filter(({ nodeID }) => nodeID === small.id).length).toBeLessThanOrEqual(4);

    const pages = Sandbox.list({ ...entry.sdk, limit: 5 });
    const paged = [];
    while (pages.hasNext) paged.push(...(await pages.nextItems()));
    expect(paged.map(({ sandboxId }) => sandboxId)).toEqual(listed.map(({ sandboxID }) => sandboxID));
    const { body: results } = await entry.api("POST", "/bulk/delete", { metadata: { job: "burst" } });
    expect(results.toSorted((a, b) => (a.sandboxID < b.sandboxID ? -1 : 1))).toEqual(
      ids.sort().map((sandboxID) => ({ sandboxID })),
    );
  });

  test("a wide fork spills over to other nodes", async () => {
    const [parent] = await createOn(world, world.nodes[0], 1);
    await mark(world.nodes[0], parent.sandboxId, "wide");
    const children = await fork(parent, 8);
    const owners = await Promise.all(children.map(({ sandboxId }) => ownerOf(world, sandboxId)));
    expect(new Set(owners).size).toBeGreaterThan(1);
    for (const { sandboxId } of children) expect(await markOf(world.nodes[1], sandboxId)).toBe("wide");
  });

  test("an Idempotency-Key and a named key work on every node", async () => {
    const [first, second, third] = world.nodes;
    const create = (node) => node.api("POST", "/v2/sandboxes", { templateID: "base" }, { "idempotency-key": "once" });
    expect(new Set((await Promise.all(world.nodes.map(create))).map(({ body }) => body.sandboxID)).size).toBe(1);

    const { body: made } = await first.api("POST", "/api-keys", { name: "team" });
    const statusWithKey = async (node) =>
      (await node.api("GET", "/v2/sandboxes", undefined, { "x-api-key": made.key })).status;
    expect(await statusWithKey(second)).toBe(200);
    await third.api("DELETE", "/api-keys/team");
    for (const node of world.nodes) await eventually(async () => (await statusWithKey(node)) === 401);
  });

  test("volumes of two nodes are mounted on a third, move with their writer, and are read and written through any", async () => {
    const [first, second, third] = world.nodes;
    const [left, right] = [await Volume.create("left", first.sdk), await Volume.create("right", second.sdk)];
    expect(await writeThrough(third, left, "/note", "uploaded")).toBe(201);
    const volumeMounts = { "/left": left, "/right": right };
    const writer = await onlyOn(world, [third], () => Sandbox.create({ ...first.sdk, volumeMounts }));
    await run(writer, "cp /left/note /right/note");
    expect(await writeThrough(second, left, "/live", "seen at once")).toBe(201);
    expect(await run(writer, "cat /left/live")).toBe("seen at once");

    await third.api("POST", "/drain", {});
    await run(writer, "echo moved >/right/after");
    const reader = await Sandbox.create({ ...third.sdk, volumeMounts });
    expect(await run(reader, "cat /right/note; touch /right/no 2>/dev/null || echo ', read-only'")).toBe(
      "uploaded, read-only",
    );
    await writer.kill();
    expect(await readThrough(third, right, "/after")).toBe("moved\n");
  });

  test("a paused sandbox resumes on another node when its own has no room", async () => {
    const [owner, other] = world.nodes;
    const [{ sandboxId }] = await createOn(world, owner, 1);
    await mark(owner, sandboxId, "paused");
    await Sandbox.pause(sandboxId, other.sdk);
    await stored(other, sandboxId);
    const restartWith = async (limit) => {
      owner.env.AENV_MEMORY_LIMIT = limit;
      await owner.restart();
      await world.formed();
    };
    await restartWith("16MiB");
    expect(await markOf(other, sandboxId)).toBe("paused");
    expect(await infoOf(other, sandboxId)).toMatchObject({
      state: "running",
      nodeID: expect.not.stringMatching(owner.id),
    });
    await restartWith("2GiB");
  });

  test("only nodes can use the link between them", async () => {
    const [node] = world.nodes;
    const forged = { "x-aenv-link": `${"0".repeat(64)} ${Date.now()} here 1` };
    expect((await node.api("POST", "/cluster/receive", { id: "any" }, forged)).status).toBe(401);
    expect((await node.api("POST", "/cluster/receive", { id: "any" })).status).toBe(404);
  });
}
