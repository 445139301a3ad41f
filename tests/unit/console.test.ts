import { expect, test } from "bun:test";
import * as fc from "fast-check";
import { commandOf, pairSteps } from "../../src/console/data/entries.ts";
import { growFamilies, layOut, rootOf } from "../../src/console/data/family.ts";
import { plain } from "../../src/console/ui/format.ts";

const rowsOf = (parents) =>
  [undefined, ...parents].map((parent, id) => ({
    id: `${id}`,
    startedAt: id,
    origin: id ? { kind: "sandbox", id: `${parent % id}` } : undefined,
  }));

test("in a tree's drawing, the line that leads to each member starts at its parent, and is unbroken", () => {
  const property = fc.property(fc.array(fc.nat(), { maxLength: 60, size: "max" }), (parents) => {
    const lines = layOut(growFamilies(rowsOf(parents), []).get("0"));
    expect(lines).toHaveLength(parents.length + 1);
    for (const [index, { member, from }] of lines.entries().drop(1)) {
      const above = lines.slice(0, index).findLast((line) => line.lane === from || !line.through.includes(from));
      expect([above.member.id, above.lane]).toEqual([member.parent.id, from]);
    }
  });
  fc.assert(property, { seed: 1 });
});

test("a chain of 20,000 forks stays on the screen", () => {
  const members = growFamilies(rowsOf(Array.from({ length: 20_000 }, (_, id) => id)), []);
  expect(Math.max(...layOut(rootOf(members.get("20000"))).map(({ lane }) => lane))).toBe(3);
});

test("a snapshot whose name its own descendant took makes no circle", () => {
  const rows = [{ id: "a", startedAt: 1, origin: { kind: "snapshot", id: "latest:default" } }];
  const members = growFamilies(rows, [{ snapshotID: "latest:default", sandboxID: "a", createdAt: "2026-01-01" }]);
  expect(layOut(rootOf(members.get("a"))).map(({ member }) => member.id)).toEqual(["latest:default", "a"]);
});

test("two histories are paired by step, with the first respect in which each pair differs", () => {
  const history = (sandboxID, ...changes) =>
    changes.map((change, index) => ({
      type: "command",
      step: index + 1,
      sandboxID,
      argv: ["ls"],
      exitCode: 0,
      ...change,
    }));
  const a = history("a", {}, {}, {}, {}, {});
  const b = history(
    "b",
    { inheritedFrom: "a" },
    {},
    { argv: ["pwd"] },
    { exitCode: undefined, signal: 9 },
    { stderr: "x" },
    {},
  );
  expect(pairSteps(a, b).map(({ verdict }) => verdict)).toEqual([
    "shared",
    "same",
    "command",
    "exit code",
    "output",
    "one side",
  ]);
});

test("a command reads as it was typed, and hides no character", () => {
  expect(commandOf({ argv: ["/bin/bash", "-l", "-c", "ls | wc"] })).toBe("ls | wc");
  expect(commandOf({ argv: ["grep", "-c", "it's", ""] })).toBe("grep -c 'it'\\''s' ''");
  expect(plain("\x1b[31mred\x1b[0m\r\n\ta\bb\u202ec")).toBe("red\n\ta\ufffdb\ufffdc");
});
