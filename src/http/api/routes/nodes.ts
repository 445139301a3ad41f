import { availableParallelism, cpus, hostname } from "node:os";
import { Type } from "@sinclair/typebox";
import { LRUCache } from "lru-cache";
import { withDeadline } from "../../../base/async.ts";
import { AenvError } from "../../../base/errors.ts";
import { randomId } from "../../../base/ids.ts";
import { VERSION } from "../../../base/version.ts";
import { proportionalBytes } from "../../../capacity/host-memory.ts";
import type { Finding } from "../../../ops/doctor/facts.ts";
import { allocation, pausedCount } from "../../../ops/metrics/census.ts";
import { cpuLoadReader, diskReader, machineInfo } from "../../../ops/metrics/machine.ts";
import type { ReadingsParts } from "../../../ops/metrics/readings.ts";
import { recentTimes } from "../../../ops/metrics/recent-times.ts";
import { describeVmm } from "../../../vm/vmm/vmm.ts";
import type { ApiParts } from "../parts.ts";
import { routes } from "../rules.ts";
import { Host } from "../schemas/jobs.ts";
import { Finding as FindingSchema, ListedNode, NodeDetail, type SandboxUsage } from "../schemas/nodes.ts";

type NodesParts = ReadingsParts & ApiParts<"records" | "cluster" | "storeSync" | "examineHost">;

const DAEMON_MS = 1000;
/** An examination starts programs, and writes to the store. */
const FINDINGS_MS = 60_000;

/** It asks only the host's kernel, so it wakes no guest. */
async function usageOfRunning({ supervisor, records, sampler }: NodesParts): Promise<SandboxUsage[]> {
  await sampler.refresh();
  return [...supervisor.running].flatMap(([sandboxID, instance]) => {
    const [sample, record] = [sampler.of(instance), records.find(sandboxID)];
    if (!sample || !record) return [];
    const { cpuCount, memoryMB } = instance.guestConfig;
    const used = { cpuMs: Math.round(sample.cpuMs), privateBytes: sample.ownBytes };
    return [{ sandboxID, template: record.alias ?? record.templateId, cpuCount, memoryMB, ...used }];
  });
}

async function describeHost(node: NodesParts): Promise<Host> {
  const { supervisor, vmm, vmPool, blockExports, budget, sampler } = node;
  const configuredBytes = allocation(node).bytes;
  await sampler.refresh();
  let usedBytes = sampler.heldBytes;
  const pids = [process.pid, (await blockExports.daemon.call("status", {})).pid, ...vmPool.sparePids()];
  for (const pid of pids) usedBytes += await proportionalBytes(pid);
  return {
    vmm: describeVmm(vmm.identity),
    emulated: vmm.identity.accelerator === "tcg",
    cpu: cpus()[0]?.model ?? "",
    cpuCount: cpus().length,
    running: supervisor.running.size,
    configuredBytes,
    usedBytes,
    availableBytes: budget.host().available,
  };
}

/** Finds what never changes once, and returns the way to describe this node. */
function describer(node: NodesParts): () => Promise<ListedNode> {
  const fixed = {
    id: node.syncState.hostId,
    hostname: hostname(),
    serviceInstanceID: randomId(),
    version: VERSION,
    vmm: describeVmm(node.vmm.identity),
    machineInfo: machineInfo(),
  };
  const [cpuLoad, disk] = [cpuLoadReader(), diskReader(node.home.path)];
  const starts = recentTimes(node.launcher.meter, (operation) => operation !== "boot");
  const captures = recentTimes(node.capturer.meter);
  return async () => {
    const disks = [await disk()];
    const asking = node.blockExports.daemon.call("cache", {});
    const cache = await withDeadline(asking, DAEMON_MS, "The daemon").catch(() => undefined);
    const { total, available } = node.budget.host();
    const allocated = allocation(node);
    const { active, succeeded, failed } = node.launcher.meter;
    return {
      ...fixed,
      status: node.cluster?.isDraining() ? "draining" : "ready",
      sandboxCount: node.supervisor.running.size,
      sandboxStartingCount: active,
      sandboxPausedCount: pausedCount(node),
      createSuccesses: succeeded,
      createFails: failed,
      activity: {
        realMemoryBytes: node.sampler.heldBytes,
        startsQueued: node.admission.queued,
        capturesQueued: node.captureBudget.queued,
        starts: starts(),
        captures: captures(),
        cache: cache && { bytes: cache.bytes, limit: cache.limit },
        ...node.storeSync.uploads(),
      },
      metrics: {
        cpuCount: availableParallelism(),
        cpuPercent: cpuLoad(),
        allocatedCPU: allocated.cpus,
        allocatedMemoryBytes: allocated.bytes,
        memoryUsedBytes: total - available,
        memoryTotalBytes: total,
        disks,
      },
    };
  };
}

export function nodeRoutes(node: NodesParts) {
  const describe = describer(node);
  const findings = new LRUCache<string, Finding[]>({ max: 1, ttl: FINDINGS_MS, fetchMethod: node.examineHost });
  const checkOwn = (id: string): void => {
    if (id !== node.syncState.hostId)
      throw new AenvError("not_found", `The node ${id.slice(0, 80)} was not found. See \`aenv nodes\``);
  };
  return routes("nodes")
    .guard({ auth: "operator key", placement: "node" })
    .get("/nodes", async () => [await describe()], {
      response: Type.Array(ListedNode),
      placement: "all nodes",
      detail: { summary: "List nodes, with their load" },
    })
    .get(
      "/nodes/:id",
      async ({ params: { id } }) => {
        checkOwn(id);
        return { ...(await describe()), sandboxes: await usageOfRunning(node) };
      },
      { response: NodeDetail, detail: { summary: "A node, and what each of its running sandboxes uses" } },
    )
    .get(
      "/nodes/:id/doctor",
      ({ params: { id } }) => {
        checkOwn(id);
        return findings.forceFetch(id);
      },
      { response: Type.Array(FindingSchema), detail: { summary: "What `aenv doctor` finds of a node's host" } },
    )
    .get("/host", () => describeHost(node), {
      response: Host,
      placement: "here",
      detail: { summary: "The VMM, and real against configured memory" },
    });
}
