import { afterAll, afterEach, beforeAll, beforeEach, describe } from "bun:test";
import { executingOn, noCluster, startCluster } from "../support/cluster.ts";
import { failureTests } from "./failures.ts";
import { peerTests } from "./peers.ts";
import { serviceTests } from "./service.ts";

describe.skipIf(noCluster)(`three nodes${noCluster ? ` (${noCluster})` : ""}`, () => {
  const world = {};
  const doubles = new Set();
  let watching;

  /** A sandbox that moves between two looks is on both nodes in neither of the next two. */
  function lookForDoubles() {
    const look = () => world.nodes.flatMap(executingOn).filter((id, index, all) => all.indexOf(id) !== index);
    for (const id of look()) if (look().includes(id)) doubles.add(id);
  }

  beforeAll(async () => {
    const [small, large] = [{ AENV_MEMORY_LIMIT: "2GiB" }, { AENV_MEMORY_LIMIT: "16GiB" }];
    Object.assign(world, await startCluster([small, large, { ...large, AENV_ON_STOP: "pause" }]));
    watching = setInterval(lookForDoubles, 200);
  }, 600_000);

  // Once a failure has left a node down, the other tests fail at once, and not by their time limits.
  beforeEach(() => {
    for (const node of world.nodes) node.checkRunning();
  });

  afterEach(async () => {
    if (doubles.size > 0) throw new Error(`These ran on two nodes at once: ${[...doubles]}`);
    await world.nodes[0].deleteSandboxes();
    for (const { id } of world.nodes) await world.nodes[0].api("POST", "/drain", { node: id, cancel: true });
    await world.formed();
  });

  afterAll(async () => {
    clearInterval(watching);
    await world[Symbol.asyncDispose]();
  }, 300_000);

  peerTests(world);
  serviceTests(world);
  failureTests(world);
});
