/** Runs every test, a file on each CPU at a time, each in namespaces of its own. Its arguments start those. */
import { mkdtempSync, rmSync } from "node:fs";
import { availableParallelism } from "node:os";
import { Semaphore } from "../src/base/async.ts";
import { HAS_TIME, HEAVY } from "./support/tiers.ts";

/** These start first, so that none is left to run alone at the end. */
const LONGEST = [
  /systemd|code-interpreter|firecracker/,
  /faults|density|cluster.test|sdks|storage|templates|host-loss/,
  /unit|lab/,
];
const rank = (file) => (LONGEST.findIndex((pattern) => pattern.test(file)) + LONGEST.length + 1) % (LONGEST.length + 1);

const files = [...new Bun.Glob("tests/**/*.test.ts").scanSync()].filter((file) => !file.startsWith("tests/unit/"));
const spared = HAS_TIME ? [] : Object.keys(HEAVY);
const jobs = [...files.filter((file) => !spared.includes(file)).sort(), "tests/unit"].sort((a, b) => rank(a) - rank(b));
const cpus = new Semaphore(Math.min(availableParallelism(), 8));

const isolated = process.argv.slice(2);
const seed = mkdtempSync("/var/tmp/aenv-seed.");
process.on("exit", () => rmSync(seed, { recursive: true, force: true }));
if ((await Bun.spawn([...isolated, "bun", "tests/support/seed.ts", seed], { stdout: "inherit" }).exited) !== 0)
  process.exit(1);

async function run(job) {
  const began = Date.now();
  const argv = [...isolated, "bun", "test", "--timeout", "300000", `./${job}`];
  const child = Bun.spawn(["bash", "-c", 'exec "$@" 2>&1', "bash", ...argv], {
    env: { ...process.env, AENV_TEST_SEED_HOME: seed },
  });
  const [output, code] = await Promise.all([child.stdout.text(), child.exited]);
  console.log(output);
  const count = (word) => Number(new RegExp(`^ *(\\d+) ${word}$`, "m").exec(output)?.[1] ?? 0);
  return { job, code, seconds: Math.round((Date.now() - began) / 1000), counts: ["pass", "skip", "fail"].map(count) };
}

const results = await Promise.all(jobs.map((job) => cpus.run(() => run(job))));
for (const { job, code, seconds } of results)
  console.log(`${code === 0 ? "ok    " : "FAILED"} ${`${seconds}`.padStart(4)} s  ${job}`);
for (const file of spared)
  console.log(`skipped       ${file}: needs four CPUs or AENV_TEST_THOROUGH=1, or to be named`);
const [passed, skipped, failed] = [0, 1, 2].map((index) => results.reduce((sum, { counts }) => sum + counts[index], 0));
console.log(`\n ${passed} pass\n ${skipped} skip\n ${failed} fail`);
process.exit(results.some(({ code }) => code !== 0) ? 1 : 0);
