import { afterAll, beforeAll, expect, test } from "bun:test";
import { freePort, sh } from "../support/host.ts";
import { create, run } from "../support/sandbox.ts";
import { useServer } from "../support/server.ts";
import { eventually } from "../support/test-server.ts";

/** A test host in a namespace of its own, on a range that is kept for documentation, stands for the internet. */
const [NEAR, OUTSIDE] = ["198.51.100.1", "198.51.100.2"];
const dnsPort = freePort();
useServer({ AENV_DNS_SERVERS: `127.0.0.1:${dnsPort}` });
let site, resolver, sandbox;

/** Gives OUTSIDE for any name's IPv4 address, and nothing for other types. */
function answer(query) {
  const question = query.subarray(12, query.indexOf(0, 12) + 5);
  const isA = question.readUInt16BE(question.length - 4) === 1;
  const record = [0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 60, 0, 4, ...OUTSIDE.split(".").map(Number)];
  return Buffer.from([
    ...query.subarray(0, 2),
    0x81,
    0x80,
    0,
    1,
    0,
    Number(isA),
    0,
    0,
    0,
    0,
    ...question,
    ...(isA ? record : []),
  ]);
}

beforeAll(async () => {
  const script =
    "Bun.serve({ port: 80, fetch: (request, self) => new Response(self.requestIP(request).address) }); console.log()";
  site = Bun.spawn(["unshare", "--net", process.execPath, "-e", script]);
  await site.stdout.getReader().read();
  await sh(`ip link add outside type veth peer name eth0 netns ${site.pid}
    ip address add ${NEAR}/30 dev outside; ip link set outside up
    nsenter -t ${site.pid} -n sh -c 'ip address add ${OUTSIDE}/30 dev eth0; ip link set eth0 up'`);
  await eventually(() => fetch(`http://${OUTSIDE}`).catch(() => undefined));
  const data = (socket, query, port, address) => socket.send(answer(query), port, address);
  resolver = await Bun.udpSocket({ hostname: "127.0.0.1", port: dnsPort, socket: { data } });
  sandbox = await create();
}, 300_000);

afterAll(async () => {
  resolver.close();
  await sh("ip link del outside");
  site.kill();
});

test("a guest resolves names by the host's resolver, and goes out under the host's address", async () => {
  expect(await run(sandbox, "nslookup -type=a site.test")).toContain(OUTSIDE);
  expect(await run(sandbox, `wget -qO- http://${OUTSIDE}/`)).toEndWith(NEAR);
});

test("a guest cannot reach a service of its host", async () => {
  using service = Bun.serve({ hostname: NEAR, port: 0, fetch: () => new Response("host") });
  expect(await (await fetch(service.url)).text()).toBe("host");
  expect(await run(sandbox, `wget -qO- ${service.url} || echo refused`)).toBe("refused");
});

test("the rules reject private and link-local ranges", async () => {
  const rule = /ip daddr \{([^}]*)\} reject/.exec(await sh("nft list ruleset"))[1];
  for (const range of ["10.0.0.0/8", "169.254.0.0/16", "172.16.0.0/12", "192.168.0.0/16"])
    expect(rule).toContain(range);
});
