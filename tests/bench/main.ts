/** `bun run bench [NAME...]`: times dist/aenv against its own VMM and guest driven bare, and prints a table. */

import { cpus, release, totalmem } from "node:os";
import { describeVmm } from "../../src/vmm/vmm.ts";
import { localHost } from "../support/host.ts";
import { allStored } from "../support/hosts.ts";
import { TestServer } from "../support/test-server.ts";
import { storedSnapshot } from "./bare.ts";
import { block } from "./block.ts";
import { captures, largeGuest } from "./captures.ts";
import { catalog } from "./catalog.ts";
import { churn } from "./churn.ts";
import { BenchClient } from "./client.ts";
import { forwarding, placement } from "./cluster.ts";
import { footprint, idleMemory, overcommit } from "./density.ts";
import { lifecycle, wideFork } from "./lifecycle.ts";
import { header } from "./measure.ts";
import { transfer } from "./transfer.ts";

const BENCHMARKS = {
  lifecycle,
  "large-guest": largeGuest,
  captures,
  "wide-fork": wideFork,
  "idle-memory": idleMemory,
  overcommit,
  churn,
  footprint,
  transfer,
  catalog,
  block,
  forwarding,
  placement,
};

const names = process.argv.length > 2 ? process.argv.slice(2) : Object.keys(BENCHMARKS);
const unknown = names.find((name) => !BENCHMARKS[name]);
if (unknown) {
  console.error(`There is no benchmark "${unknown}". These are: ${Object.keys(BENCHMARKS).join(", ")}`);
  process.exit(2);
}

const passedOn = Object.entries(process.env).filter(([name]) => ["AENV_VMM", "AENV_FIRECRACKER_BIN"].includes(name));
const server = new TestServer(Object.fromEntries(passedOn));
await server.start(await localHost());
Object.assign(process.env, server.sdkEnv);
try {
  const { vmm } = storedSnapshot(server, "base").manifest;
  const host = `${cpus().length} × ${cpus()[0].model}, ${Math.round(totalmem() / 2 ** 30)} GiB, Linux ${release()}`;
  console.log(`${describeVmm(vmm)}; ${host}`);
  console.log(vmm.accelerator === "tcg" ? "These are emulated timings: they are not what KVM gives.\n" : "");
  header();
  for (const name of names) {
    await BENCHMARKS[name](new BenchClient(server));
    await server.deleteSandboxes();
    for (const { snapshotID } of (await server.api("GET", "/snapshots")).body)
      await server.api("DELETE", `/templates/${snapshotID}`);
    await allStored(server);
  }
} catch (error) {
  console.error(server.log.replace(/^\S+ INFO .*\n/gm, ""));
  throw error;
} finally {
  await server.close();
}
process.exit(0);
