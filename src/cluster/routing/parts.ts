import type { ApiCall } from "../../http/api/rules.ts";
import type { Gateway } from "../../http/proxy/gateway.ts";
import type { LayerSharing } from "../layers/sharing.ts";
import type { Migrations } from "../migrations.ts";
import type { Names } from "../names.ts";
import type { Ownership } from "../ownership.ts";
import type { ClusterParts } from "../parts.ts";
import type { Hop, Incoming } from "../peers.ts";
import type { VolumeHomes } from "../volumes.ts";

/** What routing works on. */
export interface RoutingParts
  extends ClusterParts<
    | "db"
    | "records"
    | "sandboxes"
    | "snapshots"
    | "templates"
    | "variants"
    | "mounts"
    | "onDemand"
    | "driveImages"
    | "storeSync"
    | "quotas"
    | "history"
    | "steps"
    | "diffs"
  > {
  ownership: Ownership;
  migrations: Migrations;
  names: Names;
  volumes: VolumeHomes;
  sharing: LayerSharing;
  gateway: Gateway;
}

/** A call to the control plane. */
export type Call = ApiCall & Pick<Incoming, "hop">;

/** Undefined once the request has become a WebSocket. */
export type Answer = Promise<Response | undefined>;

export function serveOn(
  parts: RoutingParts,
  node: string,
  call: Call,
  scope: Hop["scope"],
  signal?: AbortSignal,
): Answer {
  return node === parts.self ? call.serveHere() : parts.peers.forward(node, call, scope, signal);
}
