/** Runs every test, a file on each CPU at a time, each in namespaces of its own. Its arguments start those. */
import { availableParallelism } from "node:os";
import { Semaphore } from "../src/base/async.ts";

/** These start first, so that none is left to run alone at the end. */
const LONGEST = [/lab\//, /install\//, /faults/, /cluster\//, /code-interpreter/];
const rank = (file) => (LONGEST.findIndex((pattern) => pattern.test(file)) + LONGEST.length + 1) % (LONGEST.length + 1);

const files = [...new Bun.Glob("tests/**/*.test.ts").scanSync()].filter((file) => !file.startsWith("tests/unit/"));
const jobs = [...files.sort(), "tests/unit"].sort((a, b) => rank(a) - rank(b));
const cpus = new Semaphore(Math.min(availableParallelism(), 8));

async function run(job) {
  const began = Date.now();
  const child = Bun.spawn(["bash", "-c", 'exec "$@" 2>&1', "bash", ...process.argv.slice(2), `./${job}`]);
  const [output, code] = await Promise.all([child.stdout.text(), child.exited]);
  console.log(output);
  const count = (word) => Number(new RegExp(`^ *(\\d+) ${word}$`, "m").exec(output)?.[1] ?? 0);
  return { job, code, seconds: Math.round((Date.now() - began) / 1000), counts: ["pass", "skip", "fail"].map(count) };
}

const results = await Promise.all(jobs.map((job) => cpus.run(() => run(job))));
for (const { job, code, seconds } of results)
  console.log(`${code === 0 ? "ok    " : "FAILED"} ${`${seconds}`.padStart(4)} s  ${job}`);
const [passed, skipped, failed] = [0, 1, 2].map((index) => results.reduce((sum, { counts }) => sum + counts[index], 0));
console.log(`\n ${passed} pass\n ${skipped} skip\n ${failed} fail`);
process.exit(results.some(({ code }) => code !== 0) ? 1 : 0);
