/** The storage daemon: serves every guest's disk and memory. It runs apart from the server, and outlives it. */

import { existsSync, rmSync } from "node:fs";
import { createServer, type Socket } from "node:net";
import { Shim } from "../../../../native-ffi/shim/shim.ts";
import { assetPath } from "../../../base/assets.ts";
import { allFinished, Semaphore, withDeadline } from "../../../base/async.ts";
import { kindOf, messageOf } from "../../../base/errors.ts";
import { onJsonLines } from "../../../base/json-lines.ts";
import { LayerFolder } from "../layer-folder.ts";
import { LayerPool } from "../layer-pool.ts";
import { mergeTop } from "../merge.ts";
import { ReadGate } from "../read-gate.ts";
import { fillCache, recentReads } from "../remote/fill.ts";
import { lenderOf } from "../remote/lender.ts";
import type { LayerPeers } from "../remote/origin.ts";
import { PeerServer } from "../remote/peer-server.ts";
import { RemoteLayers } from "../remote/remote-layers.ts";
import { type ByteSource, isForeign } from "../source.ts";
import { reporterTo } from "./log.ts";
import { mountCount } from "./mounts.ts";
import {
  DAEMON_PROTOCOL,
  type DaemonMethods,
  type DaemonPaths,
  type DaemonReply,
  type DaemonSettings,
  type PeerView,
} from "./protocol.ts";
import { DaemonState } from "./state.ts";
import { Workers } from "./workers.ts";

const LOG_FD = 2;
/** Agreed with native-ffi/keeper: the exit code that asks for a successor. */
const HANDED_OVER = 75;
/** A daemon that cannot answer its requests in this time leaves them as a crash would. */
const FINISH_MS = 20_000;

/** Once `leaving` aborts, calls are left for the next daemon. */
function answer(socket: Socket, methods: DaemonMethods, leaving: AbortSignal): void {
  socket.on("error", () => socket.destroy());
  onJsonLines(socket, async (message) => {
    if (leaving.aborted) return;
    const { id, method, request } = message as { id: number; method: keyof DaemonMethods; request: unknown };
    const reply: DaemonReply = { id };
    try {
      reply.result = await methods[method](request as never);
    } catch (error) {
      reply.error = { kind: kindOf(error), message: messageOf(error) };
    }
    if (!leaving.aborted) socket.write(`${JSON.stringify(reply)}\n`);
  });
}

/** The ways to the layers that are not in the layer folder. */
export interface Sources {
  stored(settings: DaemonSettings): (id: string) => Promise<ByteSource>;
  peers(view: PeerView, onError: (error: unknown) => void): Promise<LayerPeers>;
}

/**
 * The main thread, which answers the server, owns the cache and merges layers. The workers serve the exports.
 * Returns the exit code, when a mount is gone or the daemon was told to make way for another.
 */
export async function runStorageDaemon(paths: DaemonPaths, sources: Sources, entry: string): Promise<number> {
  const terminated = new Promise<"handOver">((resolve) => process.on("SIGTERM", () => resolve("handOver")));
  const shim = new Shim(assetPath("shim.so"));
  shim.call("raise_file_limit");
  const onError = reporterTo(LOG_FD);
  const state = new DaemonState(paths.state);
  const records = state.inherit();
  const gates = Array.from({ length: mountCount() }, () => new ReadGate());
  const remote = new RemoteLayers(shim, paths.cache, onError, gates);
  const pool = new LayerPool(new LayerFolder(shim, paths.layers), remote);
  const peerServer = new PeerServer(pool.folder, remote);
  let peerSocket: string | undefined;
  const views = new Semaphore(1);
  const meet = async (view: PeerView | undefined): Promise<string | undefined> => {
    if (view) remote.peers?.update(view);
    remote.peers = view && (remote.peers ?? (await sources.peers(view, onError)));
    state.savePeers(view);
    if (!view) return undefined;
    peerSocket ??= await (await import("./peer-socket.ts")).listenForPeers(
      `${paths.socket}.peers`,
      peerServer,
      onError,
    );
    return peerSocket;
  };
  // Before the workers, whose exports may need layers that only another node has.
  if (state.peers) await meet(state.peers).catch(onError);
  const { firstNode } = state;
  const workers = new Workers({ entry, paths, gates, lender: lenderOf(remote), records, firstNode, onError });
  const configure = async (settings: DaemonSettings): Promise<void> => {
    remote.configure({ cacheBytes: settings.cacheBytes, sourceOf: sources.stored(settings) });
    await workers.all("configure", { blockExport: settings.blockExport });
    state.saveSettings(settings);
  };
  if (state.settings) await Promise.race([configure(state.settings).catch(onError), workers.ended]);

  const isRemote = (id: string): boolean => isForeign(id) || !existsSync(pool.folder.path(id));
  const stopped = Promise.withResolvers<void>();
  let stopping: Promise<void> | undefined;
  const methods: DaemonMethods = {
    status: async () => ({ protocol: DAEMON_PROTOCOL, pid: process.pid, ...(await workers.status()) }),
    restored: async () => void (await workers.all("restored", {})),
    export: (request) => workers.add(request),
    seal: (request) => workers.of(request.name).call("seal", request),
    persist: (request) => workers.of(request.name).call("persist", request),
    configure,
    drop: ({ ids }) => {
      for (const id of ids) remote.drop(id);
    },
    fill: ({ layers, reads }) => fillCache(remote, layers.filter(isRemote), reads),
    reads: ({ layers }) => recentReads(remote, layers),
    cache: () => remote.usage(),
    peers: ({ view }) => views.run(() => meet(view)),
    traffic: () => ({
      fetchedBytes: remote.fetchedBySource(),
      servedBytes: peerServer.servedBytes,
      peerFailures: remote.peers?.failures ?? 0,
    }),
    merge: ({ layers, size }) => mergeTop(pool, layers, size),
    writes: async ({ layers, size }) => {
      using held = new DisposableStack();
      const stack = held.adopt(await pool.acquire(layers, size), (each) => pool.release(each));
      return stack.layers.map(({ extents }) => extents.covered());
    },
    rebase: (request) => workers.of(request.name).call("rebase", request),
    stored: async ({ id }) => {
      const path = pool.folder.path(id);
      if (!existsSync(path)) return;
      await remote.moveIn(id, path, () => allFinished([pool.useCache(id), workers.all("useCache", { id })]));
    },
    stop: () => {
      stopping ??= workers.all("close", {}).then(() => stopped.resolve());
      return stopping;
    },
  };

  const leaving = new AbortController();
  rmSync(paths.socket, { force: true });
  createServer((socket) => answer(socket, methods, leaving.signal)).listen(paths.socket);
  // In a stop, one mount goes while other workers still remove their devices.
  const ending = await Promise.race([workers.ended.then(() => stopping), stopped.promise, terminated]);
  leaving.abort();
  const halt = async (): Promise<void> => {
    if (ending === "handOver") await workers.all("finish", {});
    await workers.all("halt", {});
  };
  await withDeadline(halt(), FINISH_MS, "Answering the last requests");
  await remote.close().catch(onError);
  return ending === "handOver" ? HANDED_OVER : 0;
}
