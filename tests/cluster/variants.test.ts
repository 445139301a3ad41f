/** The nodes' change of VMM is a stand-in: a template's stored manifest is made to name a later version. */
import { Database } from "bun:sqlite";
import { expect, test } from "bun:test";
import { join } from "node:path";
import { Sandbox, Template } from "e2b";
import { noCluster, startCluster } from "../support/cluster.ts";
import { allStored, manifestOf } from "../support/hosts.ts";
import { run } from "../support/sandbox.ts";
import { eventually } from "../support/test-server.ts";
import { createOn, ownerOf } from "./support.ts";

test.skipIf(noCluster)(
  `a cluster takes a template again on one node, and starts it on all${noCluster ? ` (${noCluster})` : ""}`,
  async () => {
    await using cluster = await startCluster([{}, {}], { AENV_STORE_GRACE: "8" });
    const { nodes } = cluster;
    const [first, second] = nodes;
    const template = Template().fromTemplate("base").setStartCmd("echo $RANDOM$RANDOM >> ~/starts", "true");
    await Template.build(template, "web", { cpuCount: 1, memoryMB: 256, ...first.sdk });
    for (const node of nodes) await node.api("GET", "/templates/web").then(() => allStored(node));

    await first.stop();
    {
      using db = new Database(join(first.home, "aenv.db"));
      const ids = "SELECT snapshot_id FROM tags JOIN templates ON id = template_id WHERE name = 'web'";
      db.run(`UPDATE snapshots SET manifest = json_set(manifest, '$.vmm.version', '99.0.0') WHERE id IN (${ids})`);
      db.run("INSERT INTO outbox SELECT 'tags/' || id || '/default.tag', 1 FROM templates WHERE name = 'web'");
    }
    await first.start();
    await cluster.formed();
    await eventually(() => manifestOf(second, "web").vmm.version === "99.0.0");

    const burst = await Promise.all([first, second, second].map((node) => Sandbox.create("web", node.sdk)));
    const takers = () =>
      nodes.flatMap((node) => node.log.match(/Taking the template's snapshot again/g)?.map(() => node) ?? []);
    expect(takers()).toHaveLength(1);
    const other = nodes.find((node) => node !== takers()[0]);
    const [later] = await createOn(cluster, other, 1, "web");
    expect([(await ownerOf(cluster, later.sandboxId)).id, takers().length]).toEqual([other.id, 1]);
    const starts = await Promise.all([...burst, later].map((sandbox) => run(sandbox, "cat ~/starts")));
    expect([...new Set(starts)]).toEqual([expect.stringMatching(/^\d+\n\d+$/)]);

    const named = async () =>
      (await cluster.etcd.client().list("names/")).entries.flatMap(({ value }) => (value.stamp ? [value.kind] : []));
    expect((await named()).sort()).toEqual(["template", "variant"]);
    await other.api("DELETE", "/templates/web");
    await eventually(async () => (await named()).length === 0);
  },
  900_000,
);
