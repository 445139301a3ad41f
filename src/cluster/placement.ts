/** Chooses the node for a sandbox. It knows nothing of etcd, so that the benchmark can run it on simulated nodes. */
import { type VmmIdentity, whyIncompatible } from "../vmm/vmm.ts";
import { LayerFilter } from "./layer-filter.ts";
import type { NodeValue } from "./layout.ts";

/** What a sandbox is taken to use until its node has measured it. */
export const EXPECTED_BYTES: number = 128 << 20;
/** A node's report may have been made before a placement reached it. */
const REPORT_LAG_MS = 1000;
/** A node that has missed two reports is passed over, long before its lease ends. */
const SILENT_MS = 25_000;
/** In shares of a node's memory: how much fuller it may be for having every layer, and what a start for each CPU costs. */
const CACHE_WEIGHT = 0.15;
const BUSY_WEIGHT = 0.03;
/** Every node places, on the same slightly old reports. Looking at a random few keeps them from all choosing one. */
const SAMPLE = 8;

export interface Need {
  /** What its memory was captured on. Without memory, any node of the same architecture can boot it. */
  vmm?: VmmIdentity;
  arch?: string;
  layers?: string[];
  /** A node that has the layers, whatever it has reported. */
  near?: string;
  avoid?: ReadonlySet<string>;
}

interface Candidate {
  id: string;
  node: NodeValue;
  cache?: LayerFilter;
  heardAt: number;
  /** When sandboxes were sent to it that its report may not count yet. */
  sent: number[];
}

export class Placement {
  private readonly candidates = new Map<string, Candidate>();
  /** Of any node. While etcd is down all are silent, which says nothing about any. */
  private heardAt = 0;

  constructor(
    private readonly now: () => number = Date.now,
    private readonly random: () => number = Math.random,
  ) {}

  /** Without a value, the node has gone. */
  report(id: string, node: NodeValue | undefined): void {
    const known = this.candidates.get(id);
    const sent = known?.sent.filter((time) => time > this.now() - REPORT_LAG_MS) ?? [];
    this.heardAt = this.now();
    if (node) this.candidates.set(id, { id, node, sent, cache: known?.cache, heardAt: this.now() });
    else this.candidates.delete(id);
  }

  reportCache(id: string, cache: LayerFilter): void {
    const known = this.candidates.get(id);
    if (known) known.cache = cache;
  }

  /** The best node that can run it, which is then counted as having it. One without room is chosen only if all are so. */
  choose(need: Need): string | undefined {
    const shareIn = LayerFilter.shareOf(need.layers ?? []);
    const able = [...this.candidates.values()]
      .filter((each) => this.heardAt - each.heardAt < SILENT_MS && canRun(each, need))
      .map((each) => ({ each, cached: each.id === need.near ? 1 : shareIn(each.cache) }));
    const roomy = able.filter(({ each }) => headroomOf(each) >= EXPECTED_BYTES);
    const pool = roomy.length > 0 ? roomy : able;
    const most = Math.max(...pool.map(({ cached }) => cached));
    const sampled = [...this.sample(pool), ...this.sample(pool.filter(({ cached }) => cached === most))];
    let best: { each: Candidate; cost: number } | undefined;
    for (const { each, cached } of sampled) {
      const { capacityBytes, starting, cpuCount } = each.node;
      const fullness = 1 - (headroomOf(each) - EXPECTED_BYTES) / capacityBytes;
      const cost = fullness + (BUSY_WEIGHT * (starting + each.sent.length)) / cpuCount - CACHE_WEIGHT * cached;
      if (!best || cost < best.cost) best = { each, cost };
    }
    return best && this.count(best.each.id);
  }

  /** For a sandbox that is sent to a node for some other reason. */
  count(id: string): string {
    this.candidates.get(id)?.sent.push(this.now());
    return id;
  }

  /** Whether this node could start it at once. */
  hasRoom(id: string, need: Need, count = 1): boolean {
    const candidate = this.candidates.get(id);
    return candidate !== undefined && canRun(candidate, need) && headroomOf(candidate) >= count * EXPECTED_BYTES;
  }

  private sample<Item>(items: Item[]): Item[] {
    if (items.length <= SAMPLE) return items;
    return Array.from({ length: SAMPLE }, () => items[Math.floor(this.random() * items.length)] as Item);
  }
}

function headroomOf({ node, sent }: Candidate): number {
  return node.headroomBytes - (node.starting + sent.length) * EXPECTED_BYTES;
}

function canRun({ id, node }: Candidate, { vmm, arch = node.vmm.arch, avoid }: Need): boolean {
  if (node.status !== "ready" || avoid?.has(id) || arch !== node.vmm.arch) return false;
  return !vmm || Bun.deepEquals(vmm, node.vmm) || !whyIncompatible(vmm, node.vmm);
}

/** The nodes in the order in which they are responsible for `subject`. It is the same everywhere, and changes little. */
export function byAffinity(ids: Iterable<string>, subject: string): string[] {
  const ranked = [...ids].map((id) => ({ id, rank: Bun.hash.xxHash32(`${id} ${subject}`) }));
  return ranked.sort((a, b) => a.rank - b.rank).map(({ id }) => id);
}
