import { availableParallelism } from "node:os";
import { join } from "node:path";
import { messageOf } from "../base/errors.ts";
import { BlockExports } from "../storage/block/block-exports.ts";
import { DaemonClient } from "../storage/block/daemon/client.ts";
import type { Layers } from "../storage/catalog/layers.ts";
import type { Basics } from "./basics.ts";
import { daemonSettings } from "./layer-sources.ts";

function defaultWorkers(): number {
  return Math.min(16, Math.max(2, Math.floor(availableParallelism() / 4)));
}

/** Connects to the home's storage daemon, and starts one if need be. */
export async function openBlockExports(
  { shim, home, config, log }: Basics,
  storeUrl: string,
  layers: Layers,
): Promise<BlockExports> {
  const paths = {
    layers: home.layers,
    cache: join(home.path, "cache"),
    mount: join(home.runtime, "exports"),
    socket: join(home.runtime, "storage.sock"),
    state: join(home.runtime, "storage"),
    log: join(home.path, "storage.log"),
  };
  const daemon = await DaemonClient.open(shim, paths, config.storageWorkers ?? defaultWorkers());
  void daemon.closed.then(() => daemon.failure && log.error(messageOf(daemon.failure)));
  await daemon.call("configure", daemonSettings(config, storeUrl));
  // This home may have been a node. A daemon of an earlier release does not know the call.
  if (!config.etcd) await daemon.call("peers", {}).catch(() => undefined);
  return new BlockExports(daemon, layers);
}
