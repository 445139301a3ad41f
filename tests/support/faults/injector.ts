import { mkdtempSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { C_FLAGS } from "../../../install/build/tools.ts";
import { sh } from "../host.ts";

const FAULTS = ["none", "watch", "I/O error", "full disk", "kill", "power cut"];
const TEXT = 1024;
const At = {
  fault: 0,
  step: 4,
  everyCall: 8,
  seen: 12,
  fired: 16,
  busy: 20,
  folder: 24,
  pattern: 24 + TEXT,
  last: 24 + 2 * TEXT,
};

/** Builds injector.c. `argv` goes before the command that it should run. Only files under `folder` are touched. */
export async function faultInjector(folder) {
  const scratch = mkdtempSync(join(tmpdir(), "injector"));
  const [program, planPath] = [join(scratch, "injector"), join(scratch, "plan")];
  await sh('gcc "$@"', ...C_FLAGS, "-o", program, join(import.meta.dir, "injector.c"));
  writeFileSync(planPath, Buffer.alloc(At.last + TEXT));
  const plan = Buffer.from(Bun.mmap(planPath).buffer);
  return {
    argv: [program, planPath],
    /** Steps are the calls, as "sync /layers/ID", that match `pattern`. A run of like ones is one, unless `everyCall`. */
    arm(fault, { step, pattern, everyCall = false }) {
      plan.fill(0, 0, At.busy).fill(0, At.folder);
      plan.write(folder, At.folder);
      plan.write(pattern, At.pattern);
      plan.writeInt32LE(step, At.step);
      plan.writeInt32LE(Number(everyCall), At.everyCall);
      plan.writeInt32LE(FAULTS.indexOf(fault), At.fault);
    },
    /** No fault fires once this has resolved. */
    async disarm() {
      Atomics.store(new Int32Array(plan.buffer, At.fault, 1), 0, 0);
      while (plan.readInt32LE(At.busy)) await Bun.sleep(1);
    },
    get seen() {
      return plan.readInt32LE(At.seen);
    },
    /** The step that was made to fail, if one was. */
    get fired() {
      return plan.readInt32LE(At.fired) ? plan.toString("utf8", At.last).split("\0")[0] : undefined;
    },
  };
}
