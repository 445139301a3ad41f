import { afterAll, beforeAll } from "bun:test";
import { localHost } from "./host.ts";
import { TestServer } from "./test-server.ts";

export { BINARY } from "./host.ts";

/** Runs dist/aenv for the tests of the enclosing file or block, and points the E2B SDK at it. */
export function useServer(env = {}, makeHost = localHost) {
  const server = new TestServer(env);
  beforeAll(async () => {
    await server.start(await makeHost());
    Object.assign(process.env, server.sdkEnv);
  }, 900_000);
  afterAll(() => server.close(), 300_000);
  return server;
}
