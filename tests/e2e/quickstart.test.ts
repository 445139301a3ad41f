import { expect, test } from "bun:test";
import { readdirSync } from "node:fs";
import { join } from "node:path";
import { requireIsolation, sh } from "../support/host.ts";

test("the quick start shows forks diverging, and leaves nothing behind", async () => {
  requireIsolation();
  const before = readdirSync("/run/aenv");
  const output = await sh('"$1" --tour', join(import.meta.dir, "../../install/quickstart.sh"));
  expect(output).toContain("Hello from");
  expect(output).toMatch(
    /before the fork\n\w+:\n.*before the fork\n.*went left\n\w+:\n.*before the fork\n.*went right\n/,
  );
  expect(readdirSync("/run/aenv")).toEqual(before);
});
