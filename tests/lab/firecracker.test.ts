import { describe, expect, test } from "bun:test";
import { lifecycleSuite } from "../e2e/lifecycle.ts";
import { create, run } from "../support/sandbox.ts";
import { useServer } from "../support/server.ts";
import { eventually } from "../support/test-server.ts";
import { drivesTest } from "./drives.ts";
import { FIRECRACKER_ENV, firecrackerHost, noFirecracker, noUblk } from "./firecracker.ts";

describe("Firecracker", () => {
  if (noFirecracker) return test.skip(`the lifecycle suite: ${noFirecracker}`, () => {});
  const server = useServer(FIRECRACKER_ENV, firecrackerHost);
  lifecycleSuite(server, "firecracker");
  drivesTest(server);

  test.skipIf(noUblk)("on a host with ublk, a sandbox's disk is a ublk device, which goes with it", async () => {
    const sandbox = await create();
    expect(await run(sandbox, "echo kept > file; sync; cat file")).toBe("kept");
    const [pid] = await server.vmmPids();
    const [device] = (await server.host.sh(`ls -l /proc/${pid}/fd`)).match(/\/dev\/ublkb\d+/) ?? [];
    expect(device).toBeDefined();
    await sandbox.kill();
    await eventually(async () => !(await server.host.sh("ls -d /dev/*")).split("\n").includes(device));
  });
});
