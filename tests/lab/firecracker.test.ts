import { describe, test } from "bun:test";
import { lifecycleSuite } from "../e2e/lifecycle.ts";
import { useServer } from "../support/server.ts";
import { drivesTest } from "./drives.ts";
import { FIRECRACKER_ENV, firecrackerHost, noFirecracker } from "./firecracker.ts";

describe("Firecracker", () => {
  if (noFirecracker) test.skip(`the lifecycle suite: ${noFirecracker}`, () => {});
  else {
    const server = useServer(FIRECRACKER_ENV, firecrackerHost);
    lifecycleSuite(server, "firecracker");
    drivesTest(server);
  }
});
