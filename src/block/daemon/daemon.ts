/** The storage daemon: serves every guest's disk and memory. It runs apart from the server, and outlives it. */

import { rmSync } from "node:fs";
import { createServer, type Socket } from "node:net";
import { Shim } from "../../../native-ffi/shim/shim.ts";
import { assetPath } from "../../base/assets.ts";
import { kindOf, messageOf } from "../../base/errors.ts";
import { onJsonLines } from "../../base/json-lines.ts";
import { FuseChannel } from "../fuse/channel.ts";
import { FuseFilesystem } from "../fuse/filesystem.ts";
import { LayerFolder } from "../layer-folder.ts";
import { LayerPool } from "../layer-pool.ts";
import { mergeTop } from "../merge.ts";
import { RemoteLayers } from "../remote/remote-layers.ts";
import type { ByteSource } from "../source.ts";
import { Exports } from "./exports.ts";
import {
  DAEMON_PROTOCOL,
  type DaemonMethods,
  type DaemonPaths,
  type DaemonReply,
  type DaemonSettings,
} from "./protocol.ts";

const QUIET_MS = 1000;

/** A failing disk fails every request, so this prints at most a line a second. */
function throttledReporter(): (error: unknown) => void {
  let last = 0;
  return (error) => {
    if (Date.now() - last < QUIET_MS) return;
    last = Date.now();
    console.error(`${new Date().toISOString()} ${messageOf(error)}`);
  };
}

function answer(socket: Socket, methods: DaemonMethods): void {
  socket.on("error", () => socket.destroy());
  onJsonLines(socket, async (message) => {
    const { id, method, request } = message as { id: number; method: keyof DaemonMethods; request: unknown };
    const reply: DaemonReply = { id };
    try {
      reply.result = await methods[method](request as never);
    } catch (error) {
      reply.error = { kind: kindOf(error), message: messageOf(error) };
    }
    socket.write(`${JSON.stringify(reply)}\n`);
  });
}

/** Gives the way to find any layer that is not in the layer folder. */
export type SourceFinder = (settings: DaemonSettings) => (id: string) => Promise<ByteSource>;

/** Returns when the mount is gone. */
export async function runStorageDaemon(paths: DaemonPaths, findSources: SourceFinder): Promise<void> {
  const shim = new Shim(assetPath("shim.so"));
  shim.call("raise_file_limit");
  const report = throttledReporter();
  const remote = new RemoteLayers(shim, paths.cache, report);
  const pool = new LayerPool(new LayerFolder(shim, paths.layers), remote);
  const exports = new Exports(pool, paths.mount, report);
  const stopped = Promise.withResolvers<void>();
  const methods: DaemonMethods = {
    status: () => ({ protocol: DAEMON_PROTOCOL, pid: process.pid, ...exports.status() }),
    export: (request) => exports.add(request),
    seal: ({ name }) => exports.seal(name),
    persist: ({ name }) => exports.disk(name).persist(),
    configure: async (settings) => {
      exports.configure(settings.blockExport);
      return remote.configure({ cacheBytes: settings.cacheBytes, sourceOf: findSources(settings) });
    },
    drop: ({ ids }) => {
      for (const id of ids) remote.drop(id);
    },
    cache: () => remote.usage(),
    merge: ({ layers, size }) => mergeTop(pool, layers, size),
    rebase: ({ name, ...merge }) => exports.disk(name).rebase(merge),
    stored: ({ id }) => pool.stored(id),
    stop: async () => {
      await exports.close();
      shim.call("unmount", paths.mount);
      stopped.resolve();
    },
  };

  const serving = new FuseFilesystem(FuseChannel.mount(shim, paths.mount), exports, report).serve();
  rmSync(paths.socket, { force: true });
  createServer((socket) => answer(socket, methods)).listen(paths.socket);
  await Promise.race([serving, stopped.promise]);
  await remote.close();
}
