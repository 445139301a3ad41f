import { Shim } from "../../native-ffi/shim/shim.ts";
import { createApi } from "../api/api.ts";
import { errorResponse } from "../api/errors.ts";
import { assetPath } from "../base/assets.ts";
import { AenvError, codeOf, explain, messageOf } from "../base/errors.ts";
import { secretsMatch } from "../base/ids.ts";
import { createLogger } from "../base/log.ts";
import { VERSION } from "../base/version.ts";
import { Gateway } from "../proxy/gateway.ts";
import { type GuestSocket, websocketRelay } from "../proxy/websocket.ts";
import { Home } from "./home.ts";
import { startNode } from "./node.ts";
import type { Config } from "./settings.ts";
import type { Address } from "./values.ts";

type Handler = (request: Request, server: Bun.Server<GuestSocket>) => Response | Promise<Response | undefined>;

function unavailable(state: string): Handler {
  return () =>
    Response.json({ code: 503, message: `The server is ${state}` }, { status: 503, headers: { "retry-after": "1" } });
}

function listen({ address, port }: Address, fetch: Handler): Bun.Server<GuestSocket> {
  try {
    // Commands may be silent for hours, and files may have any size.
    const limits = { idleTimeout: 0, maxRequestBodySize: Number.MAX_SAFE_INTEGER };
    return Bun.serve({
      hostname: address,
      port,
      reusePort: false,
      development: false,
      ...limits,
      fetch,
      websocket: websocketRelay,
      error: errorResponse,
    });
  } catch (error) {
    if (codeOf(error) !== "EADDRINUSE") throw explain(`Cannot listen on ${address}:${port} (API_ADDR)`, error);
    throw new AenvError("conflict", `Something else listens on ${address}:${port}. Stop it, or set API_ADDR`);
  }
}

function stopRequested(): Promise<void> {
  return new Promise((resolve) => {
    for (const signal of ["SIGTERM", "SIGINT"]) process.once(signal, () => resolve());
  });
}

/** Runs a server until it is told to stop. */
export async function serve(config: Config): Promise<void> {
  if (process.platform !== "linux") throw new AenvError("unsupported", "The server runs only on Linux");
  if (process.getuid?.() !== 0)
    throw new AenvError("forbidden", "The server needs root, for mounts and networks. Use sudo");
  const log = createLogger(config);
  process.on("unhandledRejection", (error) =>
    log.error(`Unexpected failure: ${(error as Error)?.stack ?? messageOf(error)}`),
  );
  const stop = stopRequested();
  const shim = new Shim(assetPath("shim.so"));
  shim.call("raise_file_limit");

  using home = new Home(shim, config.homePath);
  let handle = unavailable("starting");
  const server = listen(config.apiAddr, (request, self) => handle(request, self));
  const apiKey = config.apiKey ?? (await home.apiKey());
  await using node = await startNode(shim, home, config, log);
  if (await Promise.race([node.base.ensure().then(() => true), stop])) {
    const gateway = new Gateway(node.sandboxes, node.roster, node.records, (text) => secretsMatch(text, apiKey));
    const api = createApi(node, apiKey);
    handle = (request, self) => gateway.handle(request, self) ?? api(request).catch(errorResponse);
    log.info(`aenv ${VERSION} is listening on ${server.url.origin}, with its data in ${home.path}`);
  }

  const broken = await Promise.race([stop, node.broken.then(() => true)]);
  handle = unavailable("stopping");
  if (broken)
    throw new AenvError("internal", `The storage daemon has ended. See ${home.path}/storage.log, and start again`);
  log.info(`Stopping. ${node.roster.running.size} sandboxes keep running`);
}
