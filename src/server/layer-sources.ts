/** Where the storage daemon finds the layers that are not on its host, and what the server must tell it for that. */
import { AenvError } from "../base/errors.ts";
import type { Sources } from "../storage/block/daemon/daemon.ts";
import type { DaemonSettings } from "../storage/block/daemon/protocol.ts";
import { type ByteSource, isForeign } from "../storage/block/source.ts";
import { openStore } from "../storage/store/open.ts";
import { layerKey, type Store } from "../storage/store/store.ts";
import type { Config } from "./settings.ts";

const PASSED_ON = /^(AWS_|AENV_S3_|DOCKER_CONFIG$|HOME$|(HTTPS?|NO)_PROXY$|(https?|no)_proxy$)/;

export function daemonSettings(config: Config, store: string): DaemonSettings {
  const env = Object.fromEntries(Object.entries(process.env).filter(([name]) => PASSED_ON.test(name)));
  const { cacheSize: cacheBytes, blockExport, registryMirrors: mirrors = [] } = config;
  return { store, cacheBytes, blockExport, mirrors, env: env as Record<string, string> };
}

/** Runs in the daemon. One that is in no cluster never loads the code for that. */
export const layerSources: Sources = {
  stored: storedSources,
  peers: async (view, onError) => new (await import("../cluster/layers/reader.ts")).PeerReader(view, { onError }),
};

function storedSources({ store: url, mirrors, env }: DaemonSettings): (id: string) => Promise<ByteSource> {
  for (const name of Object.keys(process.env)) if (PASSED_ON.test(name)) delete process.env[name];
  Object.assign(process.env, env);
  let opening: Promise<Store> | undefined;
  return async (id) => {
    if (isForeign(id)) return (await import("../storage/image/foreign.ts")).foreignSource(id, { mirrors });
    opening ??= openStore(url, process.env);
    const store = await opening;
    const object = await store.stat(layerKey(id));
    if (!object) throw new AenvError("not_found", `it is not in ${url}`);
    return { size: object.size, read: (offset, length, signal) => store.read(layerKey(id), offset, length, signal) };
  };
}
