import { afterEach, expect, jest, test } from "bun:test";
import { WarmPool } from "../../src/base/pool.ts";
import { Admission } from "../../src/density/admission.ts";

afterEach(() => jest.useRealTimers());

async function pass(milliseconds) {
  for (let passed = 0; passed <= milliseconds; passed += 50) {
    for (let turn = 0; turn < 20; turn++) await null;
    jest.advanceTimersByTime(50);
  }
}

test("scenario 19: a pool that cannot be refilled backs off, logs once, and recovers", async () => {
  jest.useFakeTimers();
  let [broken, tries] = [true, 0];
  const failures = [];
  const make = async () => {
    tries++;
    if (broken) throw new Error("no tap");
    return { async [Symbol.asyncDispose]() {} };
  };
  const pool = new WarmPool({ size: 3, make, onFailure: (error) => failures.push(error.message) });
  for (let second = 0; second < 120; second++) {
    pool.refill();
    await pass(1000);
  }
  expect([tries <= 12, failures]).toEqual([true, ["no tap"]]);
  await expect(pool.take()).rejects.toThrow("no tap");
  broken = false;
  await pass(31_000);
  expect(pool.ready).toHaveLength(3);
});

test("starts take turns in order, wait for memory, and leave when abandoned or out of patience", async () => {
  jest.useFakeTimers();
  let headroom = 2 ** 40;
  const admission = new Admission({ concurrency: 1, patienceMs: 5000, headroom: () => headroom, onChange() {} });
  const outcomes = [];
  const ask = (name, signal) =>
    admission.admit(signal).then(
      (turn) => outcomes.push(name) && turn,
      (error) => void outcomes.push(`${name}: ${error.message}`),
    );
  const leave = new AbortController();
  const [first, , third] = [ask("first"), ask("second", leave.signal), ask("third"), ask("fourth")];
  await pass(100);
  leave.abort(new Error("left"));
  headroom = 0;
  (await first)[Symbol.dispose]();
  await pass(1000);
  expect(outcomes).toEqual(["first", "second: left"]);
  headroom = 2 ** 40;
  await pass(300);
  headroom = 0;
  (await third)[Symbol.dispose]();
  await pass(5000);
  expect(outcomes.slice(2)).toEqual(["third", expect.stringContaining("fourth: This host is short of memory")]);
});
