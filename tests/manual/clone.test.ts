// What a newcomer does with a fresh clone. There is no network, so Bun's cache and the unpacked kernel are reused.
import { afterAll, beforeAll, describe, expect, test } from "bun:test";
import { existsSync, mkdtempSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { ROOT } from "../../install/build/tools.ts";
import { localHost, requireIsolation, sh } from "../support/host.ts";
import { create, fork, run, sdkOf } from "../support/sandbox.ts";
import { TestServer } from "../support/test-server.ts";

describe.skipIf(!existsSync(join(ROOT, ".git")))("a clone of the last commit (needs a Git checkout)", () => {
  let folder;
  let clone;

  beforeAll(async () => {
    requireIsolation();
    folder = mkdtempSync(join(tmpdir(), "newcomer-"));
    clone = join(folder, "my projects/aenv");
    await sh('git clone --quiet --depth 1 "$1" "$2"', Bun.pathToFileURL(ROOT).href, clone);
    await sh('cd "$1"; bun install --offline; mkdir .cache; cp -a "$2/.cache/kernel" .cache', clone, ROOT);
  });

  afterAll(() => sh('rm -rf "$1"', folder));

  // In the order of the build, so that each goes on where the last one stopped.
  test.each([
    ["gcc", "gcc"],
    ["musl-gcc", "musl-tools"],
  ])("without %s, the build names the package %s", async (program, systemPackage) => {
    const hide = 'for found in $(type -ap "$2"); do mount --bind /dev/null "$found"; done';
    const build = sh('unshare --mount bash -ec "$@"', `${hide}; cd "$1"; bun run build`, "bash", clone, program);
    await expect(build).rejects.toThrow(`${program} is missing: install the package ${systemPackage},`);
  });

  test("builds in a path with a space, and its binary alone forks a sandbox", async () => {
    const binary = join(folder, "else where/aenv");
    await sh('cd "$1"; bun run build; git diff --exit-code; install -D dist/aenv "$2"', clone, binary);
    await sh('rm -rf "$1"', clone);

    const server = new TestServer();
    try {
      await server.start(await localHost({ wrapper: ["sh", "-c", 'cd /; exec "$0" serve', binary] }));
      expect(await sh('readlink "/proc/$1/exe"', String(server.pid))).toBe(`${binary}\n`);
      const parent = await create("base", sdkOf(server));
      await run(parent, "echo before > story");
      const [child] = await fork(parent);
      expect(await run(child, "echo after >> story; cat story")).toBe("before\nafter");
      expect(await run(parent, "cat story")).toBe("before");
    } finally {
      await server.close();
    }
  });
});
