/** The calls about layers, from one node's storage daemon to another node's server. */
import { AenvError } from "../../base/errors.ts";
import { kindOfStatus } from "../../http/api/errors.ts";
import type { PeerView } from "../../storage/block/daemon/protocol.ts";
import { PEER_PATH, Peers } from "../peers.ts";

export const LAYERS_PATH: string = `${PEER_PATH}layers/`;

export type LayerCall = "join" | "made" | "read";

/** Gives an answer of at most `maxBytes`. It hangs up when `signal` aborts. */
export type Link = (
  node: string,
  call: LayerCall,
  query: string,
  limits: { maxBytes: number; signal: AbortSignal },
) => Promise<Buffer>;

/** `view` gives the newest. */
export function linkOf(view: () => PeerView): Link {
  const nodes = { get: (id: string): { url: string } | undefined => view().nodes[id] };
  const shared = {
    get secret(): string {
      return view().secret;
    },
  };
  // Every call has a deadline of its own, so none needs to hear that its node has left.
  const peers = new Peers({ nodes, departure: () => new AbortController().signal }, shared, view().ca);
  return async (node, call, query, { maxBytes, signal }) => {
    const response = await peers.get(node, `${LAYERS_PATH}${call}?${query}`, "layers", signal);
    if (!response.ok) {
      await response.body?.cancel();
      throw new AenvError(kindOfStatus(response.status), `it answered ${response.status}`);
    }
    const parts: Uint8Array[] = [];
    let length = 0;
    for await (const part of response.body ?? []) {
      length += part.length;
      if (length > maxBytes) throw new AenvError("internal", `it sent more than ${maxBytes} bytes`);
      parts.push(part);
    }
    return Buffer.concat(parts);
  };
}
