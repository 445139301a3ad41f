/**
 * `bun run bench [NAME...]`: times dist/aenv against its own VMM and guest driven bare, and prints a table.
 * `--sandboxes N` is how many `scale` runs. `rl-step` names all of its parts, and `--small` gives them the lab's counts.
 */

import { cpus, release, totalmem } from "node:os";
import { parseArgs } from "node:util";
import { describeVmm } from "../../src/vm/vmm/vmm.ts";
import { findJailer } from "../stand-in/host.ts";
import { IN_LAB, localHost } from "../support/host.ts";
import { allStored } from "../support/hosts.ts";
import { TestServer } from "../support/test-server.ts";
import { storedSnapshot } from "./bare.ts";
import { block } from "./block.ts";
import { bufferedWrites, captures, largeGuest } from "./captures.ts";
import { catalog } from "./catalog.ts";
import { churn } from "./churn.ts";
import { BenchClient } from "./client.ts";
import { forwarding, placement } from "./cluster.ts";
import { webConsole } from "./console.ts";
import { footprint, idleMemory, overcommit } from "./density.ts";
import { emptyNode } from "./empty-node.ts";
import { history } from "./history.ts";
import { lifecycle, wideFork } from "./lifecycle.ts";
import { header } from "./measure.ts";
import { pageMerging } from "./page-merging.ts";
import { peers } from "./peers.ts";
import { STEP_BUFFER_MIB, WORKER_TEMPLATE } from "./rl-step/workers.ts";
import { FULL_SIZE, RL_STEP, RL_STEP_COUNTS, SMALL_SIZE } from "./rl-step.ts";
import { scale } from "./scale.ts";
import { stacks } from "./stacks.ts";
import { storageWorkers } from "./storage-workers.ts";
import { toolkits } from "./toolkits.ts";
import { transfer } from "./transfer.ts";

const BENCHMARKS = {
  lifecycle,
  toolkits,
  stacks,
  history,
  "large-guest": largeGuest,
  captures,
  "buffered-writes": bufferedWrites,
  "wide-fork": wideFork,
  "idle-memory": idleMemory,
  overcommit,
  churn,
  footprint,
  transfer,
  catalog,
  peers,
  console: webConsole,
  "empty-node": emptyNode,
  block,
  "storage-workers": storageWorkers,
  "page-merging": pageMerging,
  forwarding,
  placement,
  ...RL_STEP,
};

const { values, positionals } = parseArgs({
  options: { sandboxes: { type: "string", default: "2000" }, small: { type: "boolean", default: IN_LAB } },
  allowPositionals: true,
});
// Times in the lab say nothing about KVM.
const COUNTS = [...Object.keys(RL_STEP_COUNTS), "buffered-writes", "page-merging"];
const known = IN_LAB ? COUNTS : [...Object.keys(BENCHMARKS), "scale"];
const partsOf = (name) => (name === "rl-step" ? known.filter((part) => part in RL_STEP) : [name]);
const names = positionals.length > 0 ? positionals.flatMap(partsOf) : known;
const unknown = names.find((name) => !known.includes(name));
if (unknown) {
  console.error(
    `There is no benchmark "${unknown}"${IN_LAB ? " for the lab" : ""}. These are: rl-step, ${known.join(", ")}`,
  );
  process.exit(2);
}
const host = `${cpus().length} × ${cpus()[0].model}, ${Math.round(totalmem() / 2 ** 30)} GiB, Linux ${release()}`;

async function withRealGuests(names) {
  const passedOn = Object.entries(process.env).filter(([name]) => ["AENV_VMM", "AENV_FIRECRACKER_BIN"].includes(name));
  const server = new TestServer(Object.fromEntries(passedOn));
  await server.start(await localHost());
  Object.assign(process.env, server.sdkEnv);
  try {
    const { vmm } = storedSnapshot(server, "base").manifest;
    console.log(`${describeVmm(vmm)}; ${host}`);
    if (IN_LAB) console.log("This is the lab, where counts of memory and bytes are valid and times are not.");
    if (IN_LAB) console.log(`The step's buffer has ${STEP_BUFFER_MIB} MiB.`);
    console.log(vmm.accelerator === "tcg" ? "These are emulated timings: they are not what KVM gives.\n" : "");
    header();
    for (const name of names) {
      await BENCHMARKS[name](new BenchClient(server), values.small ? SMALL_SIZE : FULL_SIZE);
      await server.deleteSandboxes();
      for (const { snapshotID } of (await server.api("GET", "/snapshots")).body)
        if (snapshotID.split(":")[0] !== WORKER_TEMPLATE) await server.api("DELETE", `/templates/${snapshotID}`);
      await allStored(server);
    }
  } catch (error) {
    console.error(server.log.replace(/^\S+ INFO .*\n/gm, ""));
    throw error;
  } finally {
    await server.close();
  }
}

const real = names.filter((name) => name !== "scale");
if (real.length > 0) await withRealGuests(real);
if (names.includes("scale")) {
  console.log(
    `\nA stand-in VMM, with no guest, in ${findJailer() ? "Firecracker's jailer" : "the built-in jail"}; ${host}\n`,
  );
  header();
  await scale(Number(values.sandboxes));
}
process.exit(0);
