/** Nodes with real caches, readers, servers and trackers. A stand-in link joins them, and a map stands in for the store. */
import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { PeerReader } from "../../../../src/cluster/layers/reader.ts";
import { Tracker } from "../../../../src/cluster/layers/tracker.ts";
import { Extents } from "../../../../src/storage/block/extents.ts";
import { encodeSeal } from "../../../../src/storage/block/lsmt.ts";
import { parseQuery } from "../../../../src/storage/block/remote/peer-reply.ts";
import { PeerServer } from "../../../../src/storage/block/remote/peer-server.ts";
import { content, Rig, read } from "./support.ts";

export function sealed(dataBytes, seed = 1) {
  const { tail } = encodeSeal("layer", new Extents(), dataBytes, dataBytes);
  return Buffer.concat([content(dataBytes, seed), tail]);
}

export class Fleet {
  nodes = [];
  calls = [];
  complaints = [];
  now = 0;
  /** No healthy node misses these, however busy the machine is. */
  patience = { placeMs: 60_000, answerMs: 60_000, fetchingMs: 60_000, makerMs: 60_000 };
  /** Sees each answer, and may change, delay or fail it. */
  fault = (answer, _call) => answer;

  constructor(count, { cacheBytes = undefined } = {}) {
    for (let index = 0; index < count; index++) this.nodes.push(this.add(`node${index}`, cacheBytes));
    this.tell();
  }

  add(id, cacheBytes) {
    const rig = new Rig(cacheBytes);
    const folder = { path: (layer) => join(rig.home, "layers", layer) };
    mkdirSync(folder.path(""));
    const now = () => this.now;
    const reader = new PeerReader(
      { self: id, secret: "", nodes: {}, unstored: {} },
      {
        onError: (error) => this.complaints.push(error.message),
        connect: () => (to, call, query) => this.carry({ from: id, to, call }, new URLSearchParams(query)),
        patience: this.patience,
        now,
      },
    );
    rig.layers.peers = reader;
    return {
      id,
      rig,
      reader,
      folder,
      server: new PeerServer(folder, rig.layers),
      tracker: new Tracker(() => [], Boolean, now),
      make: (layer, bytes) => writeFileSync(folder.path(layer), bytes),
      /** By default, all of it. */
      async read(layer, position = 0, length = undefined) {
        using data = await rig.layers.open(layer);
        return await read(data, position, length ?? data.size - position);
      },
    };
  }

  /** Gives each node its view. */
  tell({ members = this.nodes, unstored = {} } = {}) {
    const nodes = Object.fromEntries(members.map(({ id }) => [id, { url: "" }]));
    for (const { id, reader } of this.nodes) reader.update({ self: id, secret: "", nodes, unstored });
  }

  async store(layer, bytes) {
    const blob = await this.nodes[0].rig.pack(bytes);
    for (const { rig } of this.nodes) rig.blobs.set(layer, blob);
    return blob;
  }

  get storeBytes() {
    return this.nodes.flatMap(({ rig }) => rig.requests).reduce((sum, { length }) => sum + length, 0);
  }

  async carry(call, query) {
    this.calls.push(call);
    const { server, tracker } = this.nodes.find(({ id }) => id === call.to);
    const answer =
      call.call === "read"
        ? await server.answer(parseQuery(query))
        : Buffer.from(JSON.stringify(tracker[call.call](query.get("layer"), query.get("node")) ?? {}));
    return this.fault(answer, call);
  }

  async [Symbol.asyncDispose]() {
    for (const { rig } of this.nodes) await rig[Symbol.asyncDispose]();
  }
}
