/** The metrics that are read at each scrape, and cost nothing between scrapes. */

import { VERSION } from "../../base/version.ts";
import type { CoreParts } from "../../sandbox/parts.ts";
import type { Traffic } from "../../storage/block/daemon/protocol.ts";
import type { CaptureBudget } from "../../vm/runtime/capture-budget.ts";
import type { VmPool } from "../../vm/runtime/pool.ts";
import type { Vmm } from "../../vm/vmm/vmm.ts";
import { allocation, dormantCount, pausedCount } from "./census.ts";

export interface ReadingsParts
  extends CoreParts<
    | "db"
    | "supervisor"
    | "blockExports"
    | "syncState"
    | "launcher"
    | "capturer"
    | "network"
    | "admission"
    | "budget"
    | "sampler"
    | "warmVms"
  > {
  captureBudget: CaptureBudget;
  vmm: Vmm;
  vmPool: VmPool;
  home: { path: string };
}

/** A name that ends in `_total` is a counter's. */
export type Reading = [name: string, help: string, value: number, labels?: Record<string, string>];

export function serverReadings(node: ReadingsParts): Reading[] {
  const { supervisor, budget, vmPool, network, syncState, vmm, launcher, capturer, sampler, captureBudget } = node;
  const { kind, accelerator } = vmm.identity;
  const dormant = dormantCount(node);
  const states = { running: supervisor.running.size, paused: Math.max(pausedCount(node) - dormant, 0), dormant };
  const allocated = allocation(node);
  const unresponsive = [...supervisor.running.values()].filter(({ agent }) => agent.unresponsiveSince).length;
  const { total, available } = budget.host();
  return [
    ["aenv_info", "What this node is", 1, { node: syncState.hostId, version: VERSION, vmm: kind, accelerator }],
    ...Object.entries(states).map(([state, count]): Reading => ["aenv_sandboxes", "Sandboxes", count, { state }]),
    ["aenv_starts_in_progress", "Guests being restored or booted", launcher.meter.active],
    ["aenv_starts_queued", "Starts that wait for memory or a CPU", node.admission.queued],
    ["aenv_captures_in_progress", "Guests being captured", capturer.meter.active],
    ["aenv_captures_queued", "Captures that wait for their budget", captureBudget.queued],
    ["aenv_capture_bytes", "The memory that is set aside for captures under way", captureBudget.used],
    ["aenv_capture_budget_bytes", "What that may grow to", captureBudget.limit],
    ["aenv_sandboxes_unresponsive", "Running sandboxes that have stopped answering", unresponsive],
    ["aenv_sandbox_cpus", "The vCPUs of running sandboxes", allocated.cpus],
    ["aenv_sandbox_memory_configured_bytes", "The memory that running sandboxes believe they have", allocated.bytes],
    [
      "aenv_sandbox_memory_real_bytes",
      "The host memory that their VMMs hold, with shared pages counted once",
      sampler.heldBytes,
    ],
    ["aenv_warm_vms", "Paused sandboxes whose stopped VMs are kept", node.warmVms.size],
    ["aenv_warm_vm_bytes", "The memory that those hold, which counts as headroom", node.warmVms.bytes],
    ["aenv_memory_headroom_bytes", "How much more they may hold before some are paused", budget.read().headroom],
    ["aenv_host_memory_bytes", "The host's memory, within any cgroup limit", total],
    ["aenv_host_memory_available_bytes", "What of it can be had without swapping", available],
    ["aenv_pool_ready", "Things made ahead of need", vmPool.sparePids().length, { pool: "vmm" }],
    ["aenv_pool_ready", "Things made ahead of need", network.spareSlots, { pool: "network" }],
    ["aenv_uploads_pending", "Changes that the store has not got yet", syncState.pendingCount()],
    ["process_resident_memory_bytes", "The server's own memory", process.memoryUsage.rss()],
    ["process_start_time_seconds", "When the server started", Math.round(performance.timeOrigin / 1000)],
  ];
}

function trafficReadings({ fetchedBytes, servedBytes, peerFailures }: Traffic): Reading[] {
  return [
    ...Object.entries(fetchedBytes).map(
      ([source, bytes]): Reading => ["aenv_layer_fetched_bytes_total", "What was fetched of layers", bytes, { source }],
    ),
    ["aenv_layer_served_bytes_total", "What other nodes read of layers here", servedBytes],
    ["aenv_layer_peer_failures_total", "Calls about layers that another node failed", peerFailures],
  ];
}

export async function daemonReadings({ blockExports: { daemon } }: ReadingsParts): Promise<Reading[]> {
  const { bytes, limit, fetchedBytes } = await daemon.call("cache", {});
  // A daemon of an earlier release does not know the call.
  const traffic = await daemon.call("traffic", {}).catch(() => undefined);
  return [
    ...(traffic ? trafficReadings(traffic) : []),
    ["aenv_cache_bytes", "The local cache of layers", bytes],
    ["aenv_cache_limit_bytes", "What the cache may grow to", limit],
    ["aenv_cache_fetched_bytes_total", "What was fetched from the store, registries and other nodes", fetchedBytes],
  ];
}
