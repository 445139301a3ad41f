/** The guests are stand-ins. */
import { expect, test } from "bun:test";
import { standInHost } from "../stand-in/host.ts";
import { executingOn, HUB, noCluster, startCluster } from "../support/cluster.ts";
import { startEtcdMembers } from "../support/etcd.ts";
import { eventually } from "../support/test-server.ts";

const LEASE_SECONDS = 20;
const reason = noCluster ? ` (${noCluster})` : "";

test.skipIf(noCluster)(
  `nodes keep every sandbox, and make more, while one of etcd's three members hangs${reason}`,
  async () => {
    await using owned = new AsyncDisposableStack();
    let members;
    await using world = await startCluster(
      [{}, {}],
      async () => {
        members = (await startEtcdMembers(HUB)).map((member) => owned.use(member));
        return { AENV_ETCD: members.map(({ url }) => url).join(), AENV_NODE_LEASE: `${LEASE_SECONDS}` };
      },
      standInHost,
    );
    const ids = [];
    const create = async (node) => {
      const { status, body } = await node.api("POST", "/v2/sandboxes", { templateID: "base" });
      return status === 201 && ids.push(body.sandboxID);
    };
    for (const node of world.nodes) await create(node);

    members[0].signal("SIGSTOP");
    for (const until = Date.now() + 1200 * LEASE_SECONDS; Date.now() < until; await Bun.sleep(2000))
      for (const node of world.nodes) await eventually(() => create(node), "a create");
    expect(world.nodes.flatMap(executingOn).sort()).toEqual(ids.sort());
    members[0].signal("SIGCONT");
    const owners = world.nodes.flatMap((node) => executingOn(node).map((id) => [`sandboxes/${id}`, node.id]));
    const named = async () =>
      (await members[1].client().list("sandboxes/")).entries.map(({ key, value }) => [key, value.node]);
    await eventually(
      async () => Bun.deepEquals(await named(), owners.sort()),
      "etcd to name each one's owner, and no other",
    );
    for (const node of world.nodes) expect(node.log).not.toMatch(/frozen|freez|recovered/i);
  },
);
