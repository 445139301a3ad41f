/** A cluster of a release becomes one of today's binary, a node at a time, while it is in use. */
import { expect, test } from "bun:test";
import { Sandbox, Template, Volume } from "e2b";
import { createOn, ownerOf, readThrough, stored, writeThrough } from "../cluster/support.ts";
import { executingOn, noCluster, startCluster } from "../support/cluster.ts";
import { localHost } from "../support/host.ts";
import { mark, markOf } from "../support/marks.ts";
import { run } from "../support/sandbox.ts";
import { RELEASES } from "./releases.ts";

for (const release of RELEASES) {
  const title = `three nodes are upgraded under load ${release.title}${noCluster ? ` (${noCluster})` : ""}`;
  test.skipIf(release.missing || noCluster)(
    title,
    async () => {
      const makeHost = async (options) => {
        const host = await localHost({ ...options, binary: release.binary });
        return { ...host, upgraded: (await localHost({ ...options, home: host.home })).serve };
      };
      await using cluster = await startCluster([{}, {}, {}], { AENV_NODE_LEASE: "60" }, makeHost);
      const { nodes } = cluster;
      await Template.build(
        Template().fromTemplate("base").runCmd("echo built > /home/user/step"),
        "built",
        nodes[0].sdk,
      );
      const [paused] = (await createOn(cluster, nodes[2], 1, "built")).map(({ sandboxId }) => sandboxId);
      await mark(nodes[0], paused, "paused");
      await Sandbox.pause(paused, nodes[0].sdk);
      await stored(nodes[0], paused);
      const busy = await Promise.all([0, 1, 2].map((at) => Sandbox.create("built", nodes[at].sdk)));
      const [mounted, idle] = [await Volume.create("mounted", nodes[0].sdk), await Volume.create("idle", nodes[1].sdk)];
      const mount = (via) => Sandbox.create("built", { ...via.sdk, volumeMounts: { "/data": mounted } });
      const writer = await mount(nodes[2]);
      await writer.setTimeout(900_000);
      const files = [];
      /** Through nodes of either release, each volume takes changes, and has no second writer. */
      const useVolumes = async () => {
        for (const via of nodes) {
          const path = `/file${files.length}`;
          for (const volume of [mounted, idle]) expect(await writeThrough(via, volume, path, path)).toBe(201);
          files.push(path);
          const reader = await mount(via);
          expect(await run(reader, `touch /data/no 2>/dev/null || cat /data${path}`)).toBe(path);
          await reader.kill();
        }
      };

      let [working, restarting] = [true, undefined];
      /** Only a request that involves the node that is restarting may fail. */
      const work = async ({ sandboxId }) => {
        let count = 0;
        for (let turn = 0; working; turn++, await Bun.sleep(200)) {
          const during = restarting;
          const step = Sandbox.connect(sandboxId, nodes[turn % 3].sdk).then((sandbox) =>
            run(sandbox, `echo ${count} >> /dev/shm/steps`),
          );
          await step.then(
            () => count++,
            (error) => during ?? restarting ?? Promise.reject(error),
          );
        }
        const steps = await run(await Sandbox.connect(sandboxId, nodes[0].sdk), "uniq /dev/shm/steps");
        expect(steps.split("\n").map(Number)).toEqual(Array.from({ length: count }, (_, n) => n));
        return count;
      };
      const workers = Promise.all(busy.map(work));
      const made = [];
      try {
        for (const [at, node] of nodes.entries()) {
          restarting = node;
          await node.stop();
          await node.start({ ...node.host, serve: node.host.upgraded });
          await cluster.formed();
          restarting = undefined;
          for (const via of nodes) made.push((await Sandbox.create("built", via.sdk)).sandboxId);
          await useVolumes();
          // Sandboxes move between the two versions, in both directions.
          if (at < 2) expect(await node.cli(["drain", "--node", nodes[2 * at].id])).toMatchObject({ code: 0 });
          if (at < 2) await node.cli(["drain", "--node", nodes[2 * at].id, "--cancel"]);
          for (const id of made.splice(0)) {
            expect(await run(await Sandbox.connect(id, node.sdk), "cat /home/user/step")).toBe("built");
            await Sandbox.kill(id, node.sdk);
          }
        }
      } finally {
        working = false;
        for (const count of await workers) expect(count).toBeGreaterThan(5);
      }
      await writer.kill();
      for (const volume of [mounted, idle])
        for (const [at, path] of files.entries()) expect(await readThrough(nodes[at % 3], volume, path)).toBe(path);
      expect(await markOf(nodes[1], paused)).toBe("paused");
      const all = [paused, ...busy.map(({ sandboxId }) => sandboxId)];
      expect(nodes.flatMap(executingOn).sort()).toEqual(all.sort());
      for (const id of all) expect(executingOn(await ownerOf(cluster, id))).toContain(id);
    },
    900_000,
  );
}
