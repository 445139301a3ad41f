import { describe, expect, spyOn, test } from "bun:test";
import { mkdtempSync, readFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import * as fc from "fast-check";
import { Feed } from "../../src/cluster/etcd/feed.ts";
import { Mirror } from "../../src/cluster/etcd/mirror.ts";
import { Owners } from "../../src/cluster/owners.ts";
import { condaProgram } from "../support/conda.ts";
import { noEtcd, startEtcd, startEtcdMembers } from "../support/etcd.ts";
import { localHost, sh } from "../support/host.ts";
import { eventually, TestServer } from "../support/test-server.ts";

/** One authority, and one certificate for 127.0.0.1 that serves for servers and clients alike. */
async function makeCertificates() {
  const folder = mkdtempSync(join(tmpdir(), "tls"));
  await sh(
    `cd "$1"; make() { openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -days 1 "$@"; }
    make -subj /CN=authority -keyout ca-key -out ca
    make -subj /CN=node -CA ca -CAkey ca-key -keyout key-named -out cert-named -addext basicConstraints=CA:FALSE
    make -subj /O=aenv -CA ca -CAkey ca-key -keyout key -out cert -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1`,
    folder,
  );
  return { ca: join(folder, "ca"), cert: join(folder, "cert"), key: join(folder, "key") };
}

async function enableLogins(etcd) {
  const admin = etcd.gateway();
  await admin.call("auth/user/add", { name: "root", password: "a secret" });
  await admin.call("auth/user/grant", { user: "root", role: "root" });
  await admin.call("auth/enable", {});
}

async function member(client, id) {
  const lease = await client.grant(600);
  await client.swap(`nodes/${id}`, {}, [], lease);
  return Object.assign(new Owners(client, { id, held: { key: `nodes/${id}`, lease } }), { lease });
}

describe.skipIf(noEtcd)(`etcd${noEtcd ? ` (${noEtcd})` : ""}`, () => {
  test("a mirror ends up as etcd is, through random writes, reads, reloads, broken watches and compactions", async () => {
    await using etcd = await startEtcd();
    const client = etcd.client();
    const step = fc.tuple(
      fc.constantFrom("put", "put", "delete", "fetch", "load", "rewatch", "compact"),
      fc.constantFrom("a", "b", "c"),
    );
    let round = 0;
    const property = fc.asyncProperty(fc.array(step, { minLength: 10, maxLength: 25 }), async (steps) => {
      const mirror = new Mirror(client, `round${round++}/`);
      const stopping = new AbortController();
      const model = new Map();
      const newest = new Map();
      mirror.on("change", (name, value = newest.get(name)) =>
        newest.set(name, value < newest.get(name) ? Number.POSITIVE_INFINITY : value),
      );
      await mirror.load();
      const feed = new Feed(etcd.client(), [mirror]);
      void feed.follow(stopping.signal);
      for (const [index, [verb, name]] of steps.entries()) {
        if (verb === "put") await client.swap(mirror.prefix + name, model.set(name, index).get(name), []);
        if (verb === "delete") await client.swap(mirror.prefix + name, void model.delete(name), []);
        if (verb === "fetch") expect((await mirror.fetch(name))?.value).toBe(model.get(name));
        if (verb === "load") await mirror.load();
        if (verb === "rewatch") feed.rewatch();
        if (verb === "compact")
          await etcd.gateway().call("kv/compaction", { revision: await client.swap("other", index, []) });
      }
      await eventually(
        () => ["a", "b", "c"].every((name) => mirror.get(name) === model.get(name)),
        "the mirror",
        20_000,
      );
      stopping.abort();
      // It never went back to an older value.
      expect([...newest.values()]).not.toContain(Number.POSITIVE_INFINITY);
    });
    await fc.assert(property, { seed: 8, numRuns: 15, endOnFailure: true });
  });

  test("when one of three members hangs, the watch moves with the calls, and no quiet prefix falls behind", async () => {
    await using owned = new AsyncDisposableStack();
    const members = (await startEtcdMembers()).map((each) => owned.use(each));
    const client = members[0].client({ endpoints: members.map(({ url }) => url), patienceMs: 1000 });
    const [busy, quiet] = [new Mirror(client, "busy/"), new Mirror(client, "quiet/")];
    await Promise.all([busy.load(), quiet.load()]);
    const stopping = owned.adopt(new AbortController(), (each) => each.abort());
    void new Feed(client, [busy, quiet]).follow(stopping.signal);
    for (const [value, member] of [undefined, members[0]].entries()) {
      member?.signal("SIGSTOP");
      const revision = await eventually(() => client.swap("busy/key", value, []).catch(() => undefined));
      // A watch that had stayed would be silent for 30 s.
      await eventually(() => busy.get("key") === value, "the watch", 20_000);
      expect(quiet.revision).toBeGreaterThanOrEqual(revision);
    }
  });

  test("a mirror goes back with an etcd that is restored", async () => {
    await using etcd = await startEtcd();
    const client = etcd.client();
    const restore = await etcd.snapshot();
    for (let n = 0; n < 20; n++) await client.swap("keys/newer", n, []);
    const [mirror, stopping] = [new Mirror(client, "keys/"), new AbortController()];
    await mirror.load();
    void new Feed(client, [mirror]).follow(stopping.signal);
    await restore();
    await client.swap("keys/since", 1, []);
    await eventually(() => mirror.get("since"));
    stopping.abort();
    expect([...mirror.entries.keys()]).toEqual(["since"]);
  });

  test("calls that an ended token fails share one login, and a certificate that etcd's gateway refuses is explained", async () => {
    const tls = await makeCertificates();
    await using etcd = await startEtcd({ tls });
    await enableLogins(etcd);
    const client = etcd.client({ login: { name: "root", password: "a secret" } });
    const logins = spyOn(client.gateway, "logIn");
    for (const round of [1, 2]) {
      await Promise.all(Array.from({ length: 30 }, () => client.get("any")));
      expect(logins).toHaveBeenCalledTimes(round);
      client.gateway.token = "ended.1";
    }
    const [ca, cert, key] = [tls.ca, `${tls.cert}-named`, `${tls.key}-named`].map((path) => readFileSync(path, "utf8"));
    await expect(
      etcd.client({ tls: { ca, cert, key }, login: client.gateway.settings.login }).get("any"),
    ).rejects.toThrow("common name");
  });

  const oldest = condaProgram("etcd", "etcd");
  test.skipIf(!oldest)(
    "an etcd 3.4 whose configuration file leaves its gateway off is explained (needs 3.4)",
    async () => {
      await using etcd = await startEtcd({ program: oldest, inFile: true });
      await expect(etcd.client().get("any")).rejects.toThrow("Set enable-grpc-gateway: true");
    },
  );

  test("of nodes that race for a sandbox one wins, and one without its lease changes nothing", async () => {
    await using etcd = await startEtcd();
    const client = etcd.client({ endpoints: ["http://127.0.0.1:1", etcd.url] });
    const [lost, ...others] = await Promise.all(["a", "b", "c", "d"].map((id) => member(client, id)));
    await lost.claim("box");
    const seen = await lost.mirror.fetch("box");
    const take = (owners, index) =>
      owners.change("box", seen, { node: "bcd"[index] }, [{ key: "nodes/a", revision: 0 }]);
    expect(await take(others[0], 0)).toEqual({ node: "a" });

    await client.revoke(lost.lease);
    await expect(lost.claim("another")).rejects.toThrow("lost its lease");
    expect(await lost.change("box", seen, undefined)).toEqual({ node: "a" });
    const believed = (await Promise.all(others.map(take))).map(({ node }) => node);
    expect([...new Set(believed)]).toEqual([expect.stringMatching(/[bcd]/)]);
  });

  test("two nodes share a generated key, over TLS to each other and to an etcd that wants a certificate and a login", async () => {
    const tls = await makeCertificates();
    await using etcd = await startEtcd({ tls });
    await enableLogins(etcd);
    await expect(etcd.client({ login: { name: "root", password: "wrong" } }).get("any")).rejects.toThrow(
      "authentication failed",
    );
    await expect(etcd.client().get("any")).rejects.toThrow("AENV_ETCD_USER");

    const env = {
      AENV_API_KEY: "",
      AENV_STORE: mkdtempSync(join(tmpdir(), "store")),
      AENV_ETCD: etcd.url,
      AENV_ETCD_CA: tls.ca,
      AENV_ETCD_CERT: tls.cert,
      AENV_ETCD_KEY: tls.key,
      AENV_ETCD_USER: "root",
      AENV_ETCD_PASSWORD: "a secret",
      AENV_TLS_CERT: tls.cert,
      AENV_TLS_KEY: tls.key,
      AENV_CLUSTER_CA: tls.ca,
      AENV_SPARE_VMS: "0",
      // Nothing listens there, and neither etcd's calls nor the nodes' may go there.
      HTTPS_PROXY: "http://127.0.0.1:1",
    };
    await using nodes = new AsyncDisposableStack();
    const start = async (more = {}) => {
      const host = await localHost();
      let log = "";
      const url = `https://${host.address}`;
      const server = host.serve(
        {
          ...env,
          AENV_HOME_PATH: host.home,
          API_ADDR: host.address,
          AENV_ADVERTISE_URL: url,
          AENV_DNS_SERVERS: "127.0.0.1:1",
          ...more,
        },
        (text) => (log += text),
      );
      nodes.defer(() => server.kill("SIGTERM").then(() => server.exited));
      await Promise.race([eventually(() => log.includes("is listening")), server.exited]);
      const cli = (...args) =>
        Object.assign(new TestServer(), { host }).cli(args, {
          env: { AENV_URL: url, AENV_API_KEY: "", AENV_HOME_PATH: host.home, AENV_CA_FILE: tls.ca },
        });
      return { cli, log, key: () => Bun.file(join(host.home, "secrets/api-key")).text() };
    };
    const pair = await Promise.all([start(), start({ AENV_VMM_FIRST_UID: "1800000000" })]);
    expect(await pair[0].key()).toBe(await pair[1].key());
    const started = await pair[0].cli("start", "--detach");
    expect(started.stdout, started.stderr).not.toBe("");
    const id = started.stdout.trim();
    for (const node of pair) expect((await node.cli("exec", id, "hostname")).stdout).toBe(`${id}\n`);
    await pair[1].cli("delete", id);

    expect((await start({ AENV_STORE: mkdtempSync(join(tmpdir(), "other")) })).log).toContain(
      "All need the same AENV_STORE",
    );
    expect((await start({ AENV_ADVERTISE_URL: "" })).log).toContain("AENV_ETCD needs AENV_ADVERTISE_URL");
  });
});
