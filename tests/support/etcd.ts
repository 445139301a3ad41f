import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { Etcd } from "../../src/cluster/etcd/etcd.ts";
import { EtcdGateway } from "../../src/cluster/etcd/gateway.ts";
import { condaProgram } from "./conda.ts";
import { freePort, requireIsolation, sh } from "./host.ts";
import { newestEtcd } from "./newest-etcd.ts";
import { eventually } from "./test-server.ts";

const find = (program) => newestEtcd(program) ?? condaProgram(program, "etcd");
const PROGRAM = find("etcd");

/** Why the tests that need etcd cannot run, if they cannot. */
export const noEtcd = PROGRAM ? undefined : "needs etcd on the PATH, or micromamba to install it";

/** Three real members. */
export function startEtcdMembers(address = undefined) {
  const peers = Object.fromEntries(["a", "b", "c"].map((name) => [name, `http://127.0.0.1:${freePort()}`]));
  return Promise.all(Object.keys(peers).map((name) => startEtcd({ address, name, peers })));
}

/** A real etcd, by default of one member. With `tls`, PEM files by the names `ca`, `cert` and `key`, it wants client certificates. */
export async function startEtcd({
  address = "127.0.0.1",
  tls = undefined,
  name = "default",
  program = PROGRAM,
  inFile = false,
  peers = { default: `http://127.0.0.1:${freePort()}` },
} = {}) {
  requireIsolation();
  const folder = mkdtempSync(join(tmpdir(), "etcd-"));
  const url = `${tls ? "https" : "http"}://${address}:${freePort()}`;
  const peer = peers[name];
  const flags = {
    name,
    "data-dir": join(folder, "data"),
    "listen-client-urls": url,
    "advertise-client-urls": url,
    "listen-peer-urls": peer,
    "initial-advertise-peer-urls": peer,
    "initial-cluster": Object.entries(peers)
      .map((pair) => pair.join("="))
      .join(),
    ...(tls && { "cert-file": tls.cert, "key-file": tls.key, "trusted-ca-file": tls.ca, "client-cert-auth": true }),
  };
  const pems = tls && Object.fromEntries(Object.entries(tls).map(([name, path]) => [name, readFileSync(path, "utf8")]));
  let child;
  const etcd = {
    url,
    gateway: (settings = {}) => new EtcdGateway({ endpoints: [url], tls: pems, patienceMs: 30_000, ...settings }),
    client: (settings = {}) => new Etcd(etcd.gateway(settings), "/aenv/v1/"),
    async start() {
      const file = join(folder, "config.yml");
      await Bun.write(file, JSON.stringify(flags));
      const args = Object.entries(inFile ? { "config-file": file } : flags).map(
        ([name, value]) => `--${name}=${value}`,
      );
      child = Bun.spawn([program, ...args], { env: {}, stdout: "ignore", stderr: Bun.file(join(folder, "log")) });
      await eventually(async () => {
        if (child.exitCode !== null) throw new Error(`etcd ended:\n${readFileSync(join(folder, "log"))}`);
        return (await fetch(`${url}/health`, { tls: pems }).catch(() => undefined))?.ok;
      });
    },
    wipe: () => rmSync(flags["data-dir"], { recursive: true }),
    signal: (signal) => child.kill(signal),
    /** Takes a snapshot, and returns what restores it, as an operator would. */
    async snapshot() {
      const call = (program, ...args) => sh('"$@"', program, "snapshot", ...args, join(folder, "saved"));
      await call(find("etcdctl"), "save", `--endpoints=${url}`);
      const member = ["name", "data-dir", "initial-advertise-peer-urls", "initial-cluster"];
      return async () => {
        await etcd.kill().then(etcd.wipe);
        await call(find("etcdutl") ?? find("etcdctl"), "restore", ...member.map((flag) => `--${flag}=${flags[flag]}`));
        await etcd.start();
      };
    },
    async kill() {
      child.kill("SIGKILL");
      await child.exited;
    },
    async [Symbol.asyncDispose]() {
      await etcd.kill();
      rmSync(folder, { recursive: true, force: true });
    },
  };
  await etcd.start();
  return etcd;
}
