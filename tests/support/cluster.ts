/** Nodes in network namespaces of their own, on a bridge that also has a real etcd and a real S3 server. */
import { Database } from "bun:sqlite";
import { mkdtempSync, readFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { findVmms } from "../../src/vm/vmm/find.ts";
import { noEtcd, startEtcd } from "./etcd.ts";
import { localHost, sh } from "./host.ts";
import { noS3, startS3 } from "./s3.ts";
import { sdkOf } from "./sandbox.ts";
import { eventually, TestServer } from "./test-server.ts";

export const noCluster = noEtcd ?? noS3;
export const LEASE_SECONDS = 10;
export const HUB = "10.200.0.1";
const API_KEY = `e2b_${"c1".repeat(20)}`;

async function addNode(number, env, makeHost) {
  const namespace = join(mkdtempSync(join(tmpdir(), "node")), "net");
  const [link, ip] = [`node${number}`, `10.200.0.${10 + number}`];
  await sh(
    `touch "$1"; unshare --net="$1" true
    ip link add "$2" master hub up type veth peer name lan netns "$1"
    nsenter --net="$1" sh -ec "ip link set lo up; ip address add $3/24 dev lan; ip link set lan up"`,
    namespace,
    link,
    ip,
  );
  const wrapper = ["nsenter", `--net=${namespace}`];
  const own = { AENV_ADVERTISE_URL: `http://${ip}:8000`, AENV_VMM_FIRST_UID: `${1_800_000_000 + number * 65_536}` };
  const node = Object.assign(new TestServer({ ...own, ...env }), { apiKey: API_KEY });
  const host = await makeHost({ wrapper });
  const close = () => host.close().then(() => sh('ip link del "$1"; umount "$2"', link, namespace));
  await node.start({ ...host, address: `${ip}:8000`, close });
  using db = new Database(join(node.home, "aenv.db"), { readonly: true });
  return Object.assign(node, {
    id: db.query("SELECT value FROM facts WHERE name = 'host'").get().value,
    sdk: sdkOf(node),
    /** Its packets vanish, in both directions. */
    cutOff: () => sh('ip link set "$1" nomaster', link),
    reconnect: () => sh('ip link set "$1" master hub', link),
    /** Runs a command on its side of the network. */
    inside: (...argv) => sh('"$@"', ...wrapper, ...argv),
  });
}

/** The IDs of the sandboxes whose VMMs execute on a node: neither ended nor frozen. */
export function executingOn(node) {
  const pids = findVmms(join(node.runtime, "runs"));
  const executes = (pid) => !/\) [TZ] /.test(readFileSync(`/proc/${pid}/stat`, "utf8"));
  try {
    using db = new Database(join(node.home, "aenv.db"), { readonly: true });
    const runs = db.query("SELECT id, run ->> 'id' AS run FROM sandboxes WHERE run IS NOT NULL").all();
    return runs.filter(({ run }) => pids.has(run) && executes(pids.get(run))).map(({ id }) => id);
  } catch (error) {
    if (!/^(ENOENT|ESRCH|SQLITE_)/.test(error.code)) throw error;
    return [];
  }
}

/** `envs` has each node's own settings. `shared` has those of all, or makes them once the store is up. */
export async function startCluster(envs, shared = {}, makeHost = localHost) {
  await sh(
    'ip link add hub type bridge; ip link set hub address 02:00:00:00:00:01 up; ip address add "$1/24" dev hub',
    HUB,
  );
  const [etcd, s3] = await Promise.all([startEtcd({ address: HUB }), startS3(HUB)]);
  const given = typeof shared === "function" ? await shared(s3) : shared;
  const env = { ...s3.env, AENV_ETCD: etcd.url, AENV_NODE_LEASE: `${LEASE_SECONDS}`, AENV_SPARE_VMS: "1", ...given };
  const nodes = await Promise.all(envs.map((own, number) => addNode(number, { ...env, ...own }, makeHost)));
  const cluster = {
    etcd,
    s3,
    nodes,
    /** Waits until each of these nodes sees exactly these, all ready. */
    async formed(members = nodes) {
      const wanted = members.map(({ id }) => `${id} ready`).sort();
      const seenBy = async (node) => {
        node.checkRunning();
        const { body } = await node.api("GET", "/nodes").catch(() => ({}));
        return body?.map?.(({ id, status }) => `${id} ${status}`);
      };
      for (const node of members)
        await eventually(async () => Bun.deepEquals(await seenBy(node), wanted), "the cluster to form");
    },
    async [Symbol.asyncDispose]() {
      await nodes[0].deleteSandboxes().catch(() => undefined);
      await Promise.all(nodes.map((node) => node.close())).finally(() =>
        Promise.all([etcd[Symbol.asyncDispose](), s3.stop(), sh("ip link del hub")]),
      );
    },
  };
  await cluster.formed();
  return cluster;
}
