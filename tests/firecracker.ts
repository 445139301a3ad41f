/**
 * Runs the suites that depend on the VMM, or the files that it is given, on Firecracker with ublk and the jailer: on
 * this machine if it has KVM, and else each in a lab of its own. Other arguments go to `bun test`.
 * With `bench` as the first argument, it runs the benchmarks that the others name.
 */
import { existsSync, mkdirSync, mkdtempSync, readdirSync, realpathSync, renameSync, rmSync, statSync } from "node:fs";
import { dirname, join, relative } from "node:path";
import { findProgram } from "../src/base/programs.ts";
import { whyNoKvm } from "../src/vm/vmm/kvm.ts";
import { flagsWithout, LEFT_OUT } from "./lab/left-out.ts";
import { ISOLATED, report, runFiles } from "./runner.ts";
import { BINARY, THOROUGH } from "./support/host.ts";
import { CACHE } from "./support/mmdebstrap.ts";
import { shim } from "./support/shim.ts";

/** The longest first, so that none is left to run alone at the end. */
const SUITES = [
  "tests/e2e/init.test.ts",
  "tests/e2e/docker.test.ts",
  "tests/e2e/lifecycle.test.ts",
  "tests/e2e/model.test.ts",
  "tests/e2e/pressure.test.ts",
  "tests/e2e/reach.test.ts",
  "tests/e2e/templates.test.ts",
  "tests/upgrade/takeover.test.ts",
  "tests/e2e/variants.test.ts",
  "tests/e2e/survival.test.ts",
  "tests/e2e/warm-pause.test.ts",
  "tests/e2e/generations.test.ts",
  "tests/e2e/faults.test.ts",
  "tests/e2e/outliving.test.ts",
  "tests/e2e/history.test.ts",
  "tests/e2e/treatment.test.ts",
  "tests/e2e/density.test.ts",
  "tests/e2e/volumes.test.ts",
  "tests/e2e/egress.test.ts",
  "tests/e2e/takeover.test.ts",
  "tests/e2e/operation.test.ts",
  "tests/e2e/hostile-guest.test.ts",
  "tests/e2e/firecracker.test.ts",
  "tests/e2e/pvm.test.ts",
];
const SEEDS = join(CACHE, "firecracker-seeds");
const DAY_MS = 86_400_000;

function fail(message) {
  console.error(message);
  process.exit(1);
}

function findFirecracker() {
  const name = process.env.AENV_FIRECRACKER_BIN || "firecracker";
  const found = findProgram(name);
  if (!found) fail(`Firecracker was not found as "${name}". Put it on the PATH, or name it in AENV_FIRECRACKER_BIN.`);
  const program = realpathSync(found);
  if (!findProgram(join(dirname(program), "jailer"))) fail(`There is no jailer beside ${program}. Put it there.`);
  return program;
}

function needsLab() {
  const noKvm = whyNoKvm(shim);
  if (noKvm && process.arch !== "x64") fail(`Firecracker needs KVM or the lab: ${noKvm}, and the lab needs x86.`);
  if (!noKvm && !existsSync("/dev/ublk-control")) fail("There is no /dev/ublk-control. Run `modprobe ublk_drv`.");
  console.log(noKvm ? `Running in the lab, as ${noKvm}` : "Running on this machine's KVM");
  return Boolean(noKvm);
}

/** A boot takes long in the lab, so the home with `base` is kept for a day, for runs of the same programs and lab. */
async function seedHome(onKvm, env) {
  const programs = [BINARY, env.AENV_FIRECRACKER_BIN, "tests/lab/lab.ts"];
  const hashes = await Promise.all(programs.map(async (path) => Bun.hash(await Bun.file(path).bytes()).toString(16)));
  const seed = join(SEEDS, hashes.join("-"));
  mkdirSync(SEEDS, { recursive: true });
  for (const old of readdirSync(SEEDS).map((name) => join(SEEDS, name)))
    if (statSync(old).ctimeMs < Date.now() - DAY_MS) rmSync(old, { recursive: true, force: true });
  if (existsSync(seed)) return seed;

  console.log("Building the template base");
  const draft = mkdtempSync(join(SEEDS, "draft-"));
  const builder = Bun.spawn([...onKvm, "bun", "tests/support/seed.ts", draft], {
    env: { ...process.env, ...env, AENV_TEST_LAB_WRITES: draft },
    stdout: "inherit",
  });
  if ((await builder.exited) !== 0) fail("Cannot build the template base on Firecracker.");
  if (!existsSync(seed)) renameSync(draft, seed);
  return seed;
}

const words = process.argv.slice(2);
const isFile = (word) => word.endsWith(".test.ts");
const files = words.some(isFile) ? words.filter(isFile).map((file) => relative(".", file)) : SUITES;
const flags = words.filter((word) => !isFile(word));
for (const file of files) if (!existsSync(file)) fail(`There is no ${file}.`);
// A name need not match in every file.
if (flags.length > 0 && files.length > 1) flags.push("--pass-with-no-tests");

const env = { AENV_TEST_VMM: "firecracker", AENV_FIRECRACKER_BIN: findFirecracker() };
const inLab = needsLab();
const onKvm = inLab ? [ISOLATED, "bun", "tests/lab/run.ts", ISOLATED] : [ISOLATED];

if (words[0] === "bench") {
  const bench = Bun.spawn([...onKvm, "bun", "tests/bench/main.ts", ...words.slice(1)], {
    env: { ...process.env, ...env, AENV_TEST_SEED_HOME: await seedHome(onKvm, env) },
    stdout: "inherit",
  });
  process.exit(await bench.exited);
}

const leftOutOf = (file) => (inLab && !THOROUGH && flags.length === 0 && LEFT_OUT[file]) || [];
const test = [...onKvm, "bun", "test", "--timeout", "900000", ...flags];
const commandOf = (file) => [...test, ...flagsWithout(leftOutOf(file)), `./${file}`];

const results = await runFiles(files, commandOf, { ...env, AENV_TEST_SEED_HOME: await seedHome(onKvm, env) });
for (const { file, counts } of results) if (leftOutOf(file).length > 0) counts.skip += counts["filtered out"];
const notes = files.flatMap((file) => leftOutOf(file).map((name) => `skipped in the lab, for time: ${file}: ${name}`));
process.exit(report(results, notes));
