import { describe, test } from "bun:test";
import { lifecycleSuite } from "../e2e/lifecycle.ts";
import { useServer } from "../support/server.ts";
import { FIRECRACKER_ENV, firecrackerHost, noFirecracker } from "./firecracker.ts";

describe("Firecracker", () => {
  if (noFirecracker) test.skip(`the lifecycle suite: ${noFirecracker}`, () => {});
  else lifecycleSuite(useServer(FIRECRACKER_ENV, firecrackerHost), "firecracker");
});
