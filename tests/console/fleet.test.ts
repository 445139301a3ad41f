/** The console at scale, and on a cluster. The guests are stand-ins. */
import { afterAll, beforeAll, describe, expect, test } from "bun:test";
import { mkdtempSync, readFileSync } from "node:fs";
import { request as forward } from "node:http";
import { createServer } from "node:https";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { standInHost } from "../stand-in/host.ts";
import { makeCertificates } from "../support/certificates.ts";
import { noCluster, startCluster } from "../support/cluster.ts";
import { freePort } from "../support/host.ts";
import { createHere } from "../support/links.ts";
import { linkTo, noBrowser, openPage, signedIn, startBrowser } from "./browser.ts";
import { startCrowd } from "./crowd.ts";

/** Ends TLS, and sends each request to the next node. */
async function startBalancer(nodes) {
  const folder = mkdtempSync(join(tmpdir(), "tls"));
  await makeCertificates(folder, "proxy");
  const [cert, key] = ["crt", "key"].map((kind) => readFileSync(join(folder, `proxy.${kind}`)));
  let turn = 0;
  const server = createServer({ cert, key }, (incoming, outgoing) => {
    const { method, url, headers } = incoming;
    const added = { host: "upstream", "x-forwarded-host": headers.host, "x-forwarded-proto": "https" };
    const onward = forward(
      nodes[turn++ % nodes.length].url + url,
      { method, headers: { ...headers, ...added } },
      (reply) => reply.pipe(outgoing.writeHead(reply.statusCode, reply.headers)),
    );
    incoming.pipe(onward.on("error", () => outgoing.destroy()));
    outgoing.on("close", () => onward.destroy());
  });
  const port = freePort();
  server.listen(port, "127.0.0.1");
  return { url: `https://localhost:${port}`, [Symbol.dispose]: () => server.close().closeAllConnections() };
}

describe.skipIf(Boolean(noBrowser))(`the console${noBrowser ? ` (${noBrowser})` : ""}`, () => {
  let browser;
  beforeAll(async () => {
    browser = await startBrowser();
  });
  afterAll(() => browser?.close());

  test("holds 10,000 sandboxes, a tree of 1,000 and 10,000 steps, draws a screenful, and asks only for what changes", async () => {
    await using server = await startCrowd({ sandboxes: 10_000, tree: 1000, steps: 10_000 });
    await using page = await signedIn(browser, server);
    const drawn = () => page.getByRole("row").count();
    await page.link("Sandboxes").click();
    await page.shows(/^10,000 sandboxes$/);
    await page.getByLabel("Metadata", { exact: true }).fill("rollout=7777");
    page.requested.length = 0;
    await server.api("DELETE", `/sandboxes/${server.ids[7777]}`);
    await page.row(server.ids[7777]).getByText("ended").waitFor();
    expect(page.requested.map((url) => new URL(url).pathname)).toEqual(["/v2/sandboxes", "/history"]);

    await page.link("Lineage").click();
    await page.row("999").getByRole("link").click();
    await page.shows(/^1,000 in this tree$/);
    await page.getByRole("table").press("End");
    await page.link(server.ids[992]).waitFor();
    expect([(await drawn()) < 60, (await page.link(server.ids[992]).boundingBox()).x < 400]).toEqual([true, true]);

    await page.visit(`/sandboxes/${server.ids[0]}`);
    await page.getByRole("heading", { name: "Step 10000" }).waitFor();
    await page.row("try 10000").waitFor();
    expect(await drawn()).toBeLessThan(60);
    await page.getByLabel("Search commands and output").fill("result of 4321.");
    await page.getByRole("heading", { name: "Step 4321" }).waitFor();
    expect(page.faults).toEqual([]);
  });

  test.skipIf(Boolean(noCluster))(
    `works through any node, behind a proxy that ends TLS${noCluster ? ` (${noCluster})` : ""}`,
    async () => {
      await using world = await startCluster([{}, {}], {}, standInHost);
      const [first, second] = world.nodes;
      using balancer = await startBalancer(world.nodes);
      await using page = await openPage(browser, (await linkTo(second)).replace(second.url, balancer.url), {
        ignoreHTTPSErrors: true,
      });
      await page.shows("On 2 nodes");
      await page.link("Sandboxes").click();
      const ids = [
        await createHere(world, first, "base"),
        await createHere(world, second, "base"),
        await createHere(world, second, "base"),
      ];
      await page.shows(/^3 sandboxes$/);
      for (const id of ids.slice(0, 2)) await first.api("DELETE", `/sandboxes/${id}`);
      await page.row(ids[1]).getByText("ended").waitFor();
      const newest = await first.api("GET", "/history?state=ended&limit=1");
      const earlier = await second.api("GET", `/history?state=ended&nextToken=${newest.headers.get("x-next-token")}`);
      expect([...newest.body, ...earlier.body].map(({ sandboxID }) => sandboxID)).toEqual([ids[1], ids[0]]);

      await page.link("Overview").click();
      await page.row(second.id.slice(0, 6)).getByRole("button", { name: "Drain" }).click();
      await page.answer("Drain");
      await page.shows("Drained");
      expect((await first.api("GET", `/sandboxes/${ids[2]}`)).body.nodeID).toBe(first.id);
      await page.button("Put back").click();
      await world.formed();
      await page.visit(`/sandboxes/${ids[2]}`);
      await page.row("Started from base").waitFor();
      expect(page.faults).toEqual([]);
    },
  );
});
