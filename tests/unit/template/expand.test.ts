import { expect, test } from "bun:test";
import { expandText, expandWord } from "../../../src/template/expand.ts";
import { effectOf } from "../../../src/template/settings.ts";

// Written with % for $, which keeps the table clear of JavaScript's own placeholders.
const dollars = (text) => text.replaceAll("%", "$");
const variables = new Map(Object.entries({ A: "a b", EMPTY: "" }));

test.each([
  ["%A/%{A}x/%MISSING.", "a b/a bx/."],
  [`"%A" '%A' \\%A "it's" "\\n\\""`, `a b %A %A it's \\n"`],
  ["%{EMPTY:-d} %{EMPTY-d} %{MISSING-%{A}} %{A:+x} %{EMPTY:+x} %{EMPTY+x}", "d  a b x  x"],
  ["%(id) `id` 5% %constructor", "%(id) `id` 5% "],
])("a Dockerfile word: %s", (word, result) => {
  expect(expandWord(dollars(word), variables)).toBe(dollars(result));
});

test.each([
  ['"open', 'a closing " is missing'],
  ["%{A", "after A comes none of"],
  ["%{EMPTY:?say why}", "EMPTY: say why"],
  ["%{A:-".repeat(100), "nested too deeply"],
])("a malformed word is refused (%#)", (word, problem) => {
  expect(() => expandWord(dollars(word), variables)).toThrow(problem);
});

test("an SDK's value keeps its quotes and backslashes", () => {
  const text = `{"a": '%A'} \\n \\%A %{EMPTY:-d} %{A:+x}%{EMPTY:+x} %{ %(id)`;
  expect(expandText(dollars(text), variables)).toBe(dollars(`{"a": 'a b'} \\n %A d x %{ %(id)`));
});

test("ENV reads earlier values and beats ARG, and both reach RUN with SHELL, USER and WORKDIR", () => {
  const steps = [
    ["ENV", "A", "new", "B", "$A"],
    ["ARG", "A", "argument"],
    ["ARG", "WHO", "nobody"],
    ["USER", "$WHO"],
    ["WORKDIR", "$A/../$B"],
    ["SHELL", "bash", "-ec"],
    ["RUN", "echo $A"],
  ];
  let effect = { settings: { user: "root", workdir: "/srv", env: { A: "old" }, args: {} } };
  for (const [type, ...args] of steps) effect = effectOf({ type, args }, effect.settings, "docker");
  expect(effect.settings.env).toEqual({ A: "new", B: "old" });
  expect(effect.action).toEqual({
    type: "run",
    argv: ["bash", "-ec", "echo $A"],
    user: "nobody",
    cwd: "/srv/old",
    env: { A: "new", B: "old", WHO: "nobody" },
  });
});
