/** A test host in a namespace of its own stands for the internet, on a range kept for documentation, and for a LAN. */
import { mkdtempSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { requireIsolation, sh } from "../support/host.ts";
import { eventually } from "../support/test-server.ts";

/** NEAR is this host's. The rest are the test host's. */
export const [NEAR, OUTSIDE, OTHER] = ["198.51.100.1", "198.51.100.2", "198.51.100.3"];
export const [LAN_NEAR, OPENED, PRIVATE] = ["192.168.77.1", "192.168.77.2", "192.168.77.200"];
const ZONE = { "private.one.test": PRIVATE, "near.one.test": NEAR };

/** Gives OUTSIDE for the IPv4 address of any name that is not in ZONE, and nothing for other types. */
function answer(query, lookedUp) {
  const labels = [];
  let at = 12;
  for (; query[at]; at += query[at] + 1) labels.push(query.toString("latin1", at + 1, at + 1 + query[at]));
  const name = labels.join(".").toLowerCase();
  lookedUp.push(name);
  const isA = query.readUInt16BE(at + 1) === 1;
  const record = [0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 60, 0, 4, ...(ZONE[name] ?? OUTSIDE).split(".").map(Number)];
  const header = [...query.subarray(0, 2), 0x81, 0x80, 0, 1, 0, Number(isA), 0, 0, 0, 0];
  return Buffer.from([...header, ...query.subarray(12, at + 5), ...(isA ? record : [])]);
}

export async function makeWorld(dnsPort) {
  requireIsolation();
  const folder = mkdtempSync(join(tmpdir(), "site"));
  await sh(
    'cd "$1"; openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -keyout key.pem -out cert.pem 2>/dev/null',
    folder,
  );
  const site = Bun.spawn(["unshare", "--net", process.execPath, join(import.meta.dir, "egress-site.ts"), folder]);
  await site.stdout.getReader().read();
  await sh(`ip link add outside type veth peer name eth0 netns ${site.pid}
    for own in ${NEAR} ${LAN_NEAR}; do ip address add $own/24 dev outside; done; ip link set outside up
    nsenter -t ${site.pid} -n sh -ec 'ip link set eth0 up
      for own in ${OUTSIDE} ${OTHER} ${OPENED} ${PRIVATE}; do ip address add $own/24 dev eth0; done'`);
  await eventually(() => fetch(`http://${OUTSIDE}`).catch(() => undefined));
  const lookedUp = [];
  const data = (socket, query, port, address) => socket.send(answer(query, lookedUp), port, address);
  const resolver = await Bun.udpSocket({ hostname: "127.0.0.1", port: dnsPort, socket: { data } });
  const byStream = (socket, bytes) => {
    const reply = answer(bytes.subarray(2), lookedUp);
    socket.write(Buffer.from([0, reply.length, ...reply]));
  };
  const streams = Bun.listen({ hostname: "127.0.0.1", port: dnsPort, socket: { data: byStream } });
  return {
    /** The names that reached the resolver. */
    lookedUp,
    /** The host and path of each request that reached the test host. */
    asked: async () => (await fetch(`http://${OUTSIDE}/asked`)).json(),
    async close() {
      resolver.close();
      streams.stop(true);
      await sh("ip link del outside");
      site.kill();
    },
  };
}
