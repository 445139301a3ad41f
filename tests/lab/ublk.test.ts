import { expect, test } from "bun:test";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { assetPath } from "../../src/base/assets.ts";
import { labHost } from "./lab.ts";

test.skipIf(process.arch !== "x64")(
  "ublk passes the block suite, and its own tests, in the lab (which needs an x86 host)",
  async () => {
    const bundle = join(tmpdir(), "ublk.test.js");
    const { outputs } = await Bun.build({ entrypoints: [join(import.meta.dir, "ublk-inside.ts")], target: "bun" });
    await Bun.write(bundle, outputs[0]);
    const lab = await labHost({
      "ublk.test.js": bundle,
      "shim.so": assetPath("shim.so"),
      keeper: assetPath("aenv-keeper"),
    });
    await using _ = { [Symbol.asyncDispose]: lab.close };
    // BUN_BE_BUN makes a compiled program act as Bun itself.
    const argv = ["aenv", "test", "--timeout", "60000", "/bin/ublk.test.js"];
    let report = "";
    const { exited } = await lab.start(argv, { BUN_BE_BUN: "1", PATH: "/bin:/dev/.aenv/bin" }, (text) => {
      report += text;
      process.stderr.write(text);
    });
    expect(await exited).toBe(0);
    expect(report).toMatch(/^ *[1-9]\d* pass\n *0 fail$/m);
  },
  300_000,
);
