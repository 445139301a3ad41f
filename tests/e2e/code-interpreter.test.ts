import { beforeAll, expect, test } from "bun:test";
import { join } from "node:path";
import { NotFoundError, Sandbox, TimeoutError } from "@e2b/code-interpreter";
import { pushInterpreterBase } from "../support/prepare-interpreter.ts";
import { startRegistry } from "../support/registry.ts";
import { cycle, fork, PATIENT } from "../support/sandbox.ts";
import { useServer } from "../support/server.ts";
import { eventually } from "../support/test-server.ts";

const DOCKERFILE = join(import.meta.dir, "../../install/code-interpreter/Dockerfile");

const server = useServer();
let sandbox;

beforeAll(async () => {
  const registry = await startRegistry();
  try {
    const base = await pushInterpreterBase(registry, "interpreter-base");
    const options = ["--name", "code-interpreter-v1", "--probe", "49999", "--cpu", "1", "--memory", "768"];
    const build = await server.cli(["build", DOCKERFILE, "--build-arg", `BASE=${base}`, ...options]);
    if (build.code !== 0) throw new Error(build.stdout + build.stderr);
  } finally {
    await registry.stop();
  }
  sandbox = await Sandbox.create({ ...PATIENT, envs: { TEAM: "it's blue" } });
}, 900_000);

const run = (code, options = {}, where = sandbox) => where.runCode(code, { ...PATIENT, ...options });
const stdout = async (code, options = {}) => (await run(code, options)).logs.stdout.join("");

async function text(code, options = {}, where = sandbox) {
  const execution = await run(code, options, where);
  expect(execution.error).toBeUndefined();
  return execution.text;
}

test("cells keep state, count from 1, and stream their output", async () => {
  expect((await run("x = 41")).executionCount).toBe(1);
  const execution = await run("import sys; print('héllo'); print('oops', file=sys.stderr); x + 1");
  expect(execution).toMatchObject({ executionCount: 2, logs: { stdout: ["héllo\n"], stderr: ["oops\n"] } });
  expect(execution.text).toBe("42");
  await sandbox.files.write("note.txt", "from the SDK");
  expect(await text("open('note.txt').read()")).toBe("from the SDK");
  expect((await stdout("!whoami; sudo whoami")).trim().split(/\s+/)).toEqual(["user", "root"]);
  expect(await text("import site; site.getusersitepackages() in sys.path")).toBe("True");
});

test("an error has its name, value and traceback, and the next cell runs", async () => {
  const { error } = await run("def divide(): return 1 / 0\ndivide()");
  expect(error).toMatchObject({ name: "ZeroDivisionError", value: "division by zero" });
  expect(error.traceback).toContain("return 1 / 0");
  expect((await run("def (")).error.name).toBe("SyntaxError");
  expect((await run("input()")).error.name).toBe("StdinNotImplementedError");
  expect(await text("'fine'")).toBe("fine");
});

test("results come in every form that the value has", async () => {
  const { results } = await run(`import pandas as pd
from IPython.display import Markdown
display(Markdown("# Title"), {"a": [1, float("nan")]})
display({"application/x-own": "mine"}, raw=True)
pd.DataFrame({"n": [1.5, None], "day": pd.to_datetime(["2024-01-02", None])})`);
  expect(results).toMatchObject([
    { isMainResult: false, markdown: "# Title" },
    { json: { a: [1, null] } },
    { raw: { extra: { "application/x-own": "mine" } } },
    { isMainResult: true, data: { n: [1.5, null], day: ["2024-01-02T00:00:00", null] } },
  ]);
  expect(results[3].html).toContain("<table");
});

test("a figure is a PNG and a chart", async () => {
  const { results } = await run(`import datetime, matplotlib.pyplot as plt
plt.plot([datetime.date(2024, 1, 1), datetime.date(2024, 1, 3)], [3, 4], label="speed")
plt.title("Trip"); plt.ylabel("Speed (m/s)"); plt.show()`);
  expect(Buffer.from(results[0].png, "base64").toString("latin1", 1, 4)).toBe("PNG");
  expect(results[0].chart).toMatchObject({ type: "line", title: "Trip", x_scale: "datetime", y_unit: "m/s" });
  expect(results[0].chart.elements[0].label).toBe("speed");
  expect(results[0].chart.elements[0].points.flat()).toEqual([
    "2024-01-01T00:00:00+00:00",
    3,
    "2024-01-03T00:00:00+00:00",
    4,
  ]);
});

test("subplots are a superchart of scatter, bar, pie and box charts", async () => {
  const { results } = await run(`import matplotlib.pyplot as plt
figure, (a, b, c, d) = plt.subplots(1, 4)
figure.suptitle("All")
a.scatter([1], [2])
b.barh(["x", "y"], [5, 7], label="sales")
c.pie([1, 3], labels=["few", "many"])
d.boxplot([1, 2, 3, 4, 50]); d.set_xticklabels(["spread"])
plt.show()`);
  const box = { label: "spread", min: 1, first_quartile: 2, median: 3, third_quartile: 4, max: 4, outliers: [50] };
  expect(results[0].chart).toMatchObject({
    type: "superchart",
    title: "All",
    elements: [
      { type: "scatter", elements: [{ points: [[1, 2]] }] },
      {
        type: "bar",
        elements: [
          { label: "x", group: "sales", value: 5 },
          { label: "y", value: 7 },
        ],
      },
      {
        type: "pie",
        elements: [
          { label: "few", angle: 90, radius: 1 },
          { label: "many", angle: 270 },
        ],
      },
      { type: "box_and_whisker", elements: [box] },
    ],
  });
});

test.each([
  ["python", "import os; print(os.environ['TEAM'], os.environ.get('ONCE', ''), sep='|')"],
  ["bash", 'echo "$TEAM|$ONCE"'],
])("%s sees the sandbox's variables, and a cell's own for that cell alone", async (language, code) => {
  expect(await stdout(code, { language, envs: { TEAM: "red", ONCE: `"$(a)'\n` } })).toBe(`red|"$(a)'\n\n`);
  expect(await stdout(code, { language })).toBe("it's blue|\n");
});

test("bash keeps its state, and reports a failure and its own exit", async () => {
  const bash = { language: "bash" };
  await run("cd /tmp; kept=yes", bash);
  expect(await run('printf "$PWD $kept"; echo bad >&2; (exit 3)', bash)).toMatchObject({
    logs: { stdout: ["/tmp yes"], stderr: ["bad\n"] },
    error: { name: "ExitStatus", value: "3" },
  });
  expect((await run("exit", bash)).error.name).toBe("KernelDied");
  expect(await stdout("echo $PWD $kept", bash)).toBe("/home/user\n");
});

test("a context has its own state and folder, outlives a crash, and can be removed", async () => {
  const context = await sandbox.createCodeContext({ cwd: "/tmp" });
  expect(await sandbox.listCodeContexts()).toContainEqual({ id: context.id, language: "python", cwd: "/tmp" });
  expect(await text("import os; own = 1; os.getcwd()", { context })).toBe("/tmp");
  expect((await run("own")).error.name).toBe("NameError");
  expect((await run("import os; os._exit(1)", { context })).error.name).toBe("KernelDied");
  expect((await run("own", { context })).error.name).toBe("NameError");
  await sandbox.removeCodeContext(context);
  await expect(run("1", { context })).rejects.toBeInstanceOf(NotFoundError);
  await expect(sandbox.restartCodeContext(context)).rejects.toBeInstanceOf(NotFoundError);
});

test("a restart ends a cell that is running, and empties the context", async () => {
  const context = await sandbox.createCodeContext({ language: "bash" });
  let started = false;
  const running = run("own=1; echo started; sleep 3600", { context, onStdout: () => (started = true) });
  await eventually(() => started);
  await sandbox.restartCodeContext(context);
  expect((await running).error.name).toBe("KernelDied");
  expect(await stdout('echo "[$own]"', { context })).toBe("[]\n");
});

test("bad requests are refused by name", async () => {
  await expect(run("1", { language: "r" })).rejects.toThrow(/400.*Language "r"/);
  await expect(run("1", { envs: { "A=B": "c" } })).rejects.toThrow(/400.*A=B/);
  await expect(sandbox.createCodeContext({ cwd: "/missing" })).rejects.toThrow(/400.*\/missing/);
});

test("cells sent together take turns", async () => {
  await run("import time; total = 0");
  const results = await Promise.all(
    [1, 2, 3].map(() => text("seen = total; time.sleep(0.1); total = seen + 1; total")),
  );
  expect(results.sort()).toEqual(["1", "2", "3"]);
});

test.each([
  ["python", "import time; before = 'kept'", "time.sleep(3600)", "print(before)"],
  ["bash", "before=kept", "while :; do sleep 3600; done", "echo $before"],
])("a client that gives up interrupts its %s cell, and the state stays", async (language, setUp, endless, check) => {
  await run(setUp, { language });
  await expect(run(endless, { language, timeoutMs: 2000 })).rejects.toBeInstanceOf(TimeoutError);
  expect(await stdout(check, { language })).toBe("kept\n");
});

test("state survives a pause and a fork, and only unseeded generators part ways", async () => {
  await run("import os, random, numpy; items = ['parent']; numpy.random.seed(7)");
  await cycle(sandbox);
  const [child] = await fork(sandbox);
  expect(await text("items.append('child'); len(items)", {}, child)).toBe("2");
  expect(await text("len(items)")).toBe("1");
  expect(await text("os.environ['E2B_SANDBOX_ID']", {}, child)).toBe(child.sandboxId);
  expect(await text("random.random()", {}, child)).not.toBe(await text("random.random()"));
  expect(await text("numpy.random.rand()", {}, child)).toBe(await text("numpy.random.rand()"));
  await child.kill();
});

test("a cell that is running at a fork carries on in the parent, and is interrupted in the child", async () => {
  let started = false;
  const code = "import os, time\nprint('started', flush=True)\nwhile not os.path.exists('go'): time.sleep(0.1)\n'done'";
  const running = text(code, { onStdout: () => (started = true) });
  await eventually(() => started);
  const [child] = await fork(sandbox);
  await sandbox.files.write("go", "");
  expect(await running).toBe("done");
  expect(await text("os.path.exists('go')", {}, child)).toBe("False");
  await child.kill();
});
