import { expect, test } from "bun:test";
import { VERSION } from "../../src/base/version.ts";
import { RUNS_ARM64 } from "../support/prepare-arm64.ts";
import { create, fork, run, sdkOf } from "../support/sandbox.ts";
import { TestServer } from "../support/test-server.ts";
import { arm64Host } from "./arm64-host.ts";

/** Holds a number in its memory alone, adds what it is asked to, and answers with the sum. */
const ADDER = 'sum=0; while :; do read -r more < ask; sum=$((sum + more)); echo "$sum" > answer; done';
const add = (number) => `echo ${number} > ask; read -r sum < answer; echo "$sum"`;

test.skipIf(!RUNS_ARM64)(
  "the arm64 release installs in an emulated arm64 machine, and forks a sandbox (needs AENV_TEST_THOROUGH=1 on x86)",
  async () => {
    await using cleanup = new AsyncDisposableStack();
    const server = new TestServer({ AENV_SPARE_VMS: "0" });
    const host = await arm64Host();
    server.host = host;
    cleanup.defer(() => server.close());
    expect(await host.sh("AENV_RELEASE_URL=file:///release /release/install.sh")).toContain(
      `Installed aenv ${VERSION}`,
    );
    expect(await host.sh("cat /usr/local/share/doc/aenv/NOTICES.txt")).toMatch(/^Linux \S+-arm64 and its modules/m);
    await server.start();
    expect(server.log).toMatch(/Using QEMU \S+ with an emulated CPU/);

    const parent = await create("base", sdkOf(server));
    expect(await run(parent, "uname -m; echo before > note; mkfifo ask answer")).toBe("aarch64");
    await parent.commands.run(ADDER, { background: true, timeoutMs: 0 });
    expect(await run(parent, add(40))).toBe("40");

    const [child] = await fork(parent);
    expect(await run(child, `${add(2)}; echo child >> note; cat note`)).toBe("42\nbefore\nchild");
    expect(await run(parent, `${add(1)}; cat note`)).toBe("41\nbefore");
  },
  3_600_000,
);
