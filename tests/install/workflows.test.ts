import { expect, test } from "bun:test";
import { join } from "node:path";
import { ROOT } from "../../install/build/tools.ts";
import { findActionlint } from "../support/prepare-actionlint.ts";

const actionlint = findActionlint();

test.skipIf(!actionlint)(`the workflows pass actionlint${actionlint ? "" : ": it is not installed"}`, () => {
  const files = [...new Bun.Glob("*.yml").scanSync({ cwd: join(ROOT, ".github/workflows"), absolute: true })];
  expect(files).not.toBeEmpty();
  const { stdout, stderr, exitCode } = Bun.spawnSync([actionlint, ...files], { cwd: ROOT });
  expect([`${stdout}${stderr}`, exitCode]).toEqual(["", 0]);
});
