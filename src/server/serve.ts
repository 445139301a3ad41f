import { Shim } from "../../native-ffi/shim/shim.ts";
import { openAccess } from "../access/access.ts";
import { readTlsPair } from "../access/tls.ts";
import { createApi } from "../api/api.ts";
import { errorResponse } from "../api/errors.ts";
import { assetPath } from "../base/assets.ts";
import { AenvError, messageOf } from "../base/errors.ts";
import { createLogger } from "../base/log.ts";
import { VERSION } from "../base/version.ts";
import { Gateway } from "../proxy/gateway.ts";
import { pauseForDowntime, resumeAfterDowntime } from "../sandbox/downtime.ts";
import { Home } from "./home.ts";
import { Listener, unavailable } from "./listener.ts";
import { startNode } from "./node.ts";
import type { Config } from "./settings.ts";
import { Systemd } from "./systemd.ts";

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
  const pair = await readTlsPair(config);
  const shim = new Shim(assetPath("shim.so"));
  shim.call("raise_file_limit");

  const systemd = new Systemd(shim);

  using home = new Home(shim, config.homePath);
  const listener = new Listener(config, pair, log);
  process.on("SIGHUP", () => listener.reload());
  const apiKey = config.apiKey ?? (await home.apiKey());
  await using node = await startNode(shim, home, config, log);
  if (await Promise.race([node.base.ensure().then(() => true), stop])) {
    resumeAfterDowntime(node);
    const access = openAccess(node.db, apiKey);
    const gateway = new Gateway(node.sandboxes, node.roster, node.records, access.ring);
    const api = createApi(node, access);
    listener.handle = (request, self) => gateway.handle(request, self) ?? api(request).catch(errorResponse);
    log.info(`aenv ${VERSION} is listening on ${listener.origin}, with its data in ${home.path}`);
    systemd.notify("READY=1");
  }

  const broken = await Promise.race([stop, node.broken.then(() => true)]);
  listener.handle = unavailable("stopping");
  if (broken)
    throw new AenvError("internal", `The storage daemon has ended. See ${home.path}/storage.log, and start again`);
  systemd.notify("STOPPING=1");
  if (config.onStop === "pause" || (config.onStop === "auto" && (await systemd.isShuttingDown())))
    await pauseForDowntime(node);
  log.info(`Stopping. ${node.roster.running.size} sandboxes keep running`);
}
