import { describe, expect, test } from "bun:test";
import { existsSync } from "node:fs";
import { BINARY } from "../support/host.ts";
import { shim } from "../support/shim.ts";
import { blockSuite } from "./block-suite.ts";

describe("FUSE", () => {
  const daemon = blockSuite("fuse", BINARY, shim);

  test.skipIf(existsSync("/dev/ublk-control"))("on a host without ublk, auto is FUSE and ublk is refused", async () => {
    await expect(daemon.configure("ublk")).rejects.toThrow("Load ublk_drv");
    await daemon.configure("auto");
    expect((await daemon.status()).blockExport).toBe("fuse");
  });
});
