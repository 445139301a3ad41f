/** Drives every screen and action of the console in Chromium, against real VMs. The tests share one job, in their order. */
import { afterAll, afterEach, beforeAll, describe, expect } from "bun:test";
import { sdkOf } from "../support/sandbox.ts";
import { useServer } from "../support/server.ts";
import { accessTests } from "./access.ts";
import { noBrowser, signedIn, startBrowser } from "./browser.ts";
import { catalogTests } from "./catalog.ts";
import { hostileTests } from "./hostile.ts";
import { rolloutTests } from "./rollouts.ts";
import { sandboxTests } from "./sandboxes.ts";

describe.skipIf(Boolean(noBrowser))(`the console${noBrowser ? ` (${noBrowser})` : ""}`, () => {
  const world = { server: useServer() };

  beforeAll(async () => {
    world.server.sdk = sdkOf(world.server);
    world.browser = await startBrowser();
    world.page = await signedIn(world.browser, world.server);
  });
  afterEach(() => expect(world.page.faults.splice(0)).toEqual([]));
  afterAll(() => world.browser?.close());

  sandboxTests(world);
  rolloutTests(world);
  hostileTests(world);
  catalogTests(world);
  accessTests(world);
});
