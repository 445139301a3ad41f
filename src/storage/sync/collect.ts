/**
 * Deleting from a store that other hosts use. A host that stops needing a layer marks it. Once the mark is older than
 * the grace period, one host checks that nothing needs it, and only then deletes it. A host that starts to need a layer
 * says so well within that period.
 */

import { allFinished } from "../../base/async.ts";
import { layersOf } from "../../db/manifest.ts";
import { DAY_MS, type Feed } from "./feed.ts";
import type { Hosts } from "./hosts.ts";
import { inBatches, Prefix, type SandboxObject } from "./objects.ts";
import type { SyncParts } from "./parts.ts";
import { birthOf, TagSearch } from "./tag-search.ts";

/** A host that has been silent for this long keeps nothing alive but its stored sandboxes. */
const FORGOTTEN_MS: number = 30 * DAY_MS;
/** Layers of up to this age are checked apart from the others, so that they never wait for a search of all tags. */
const YOUNG_MS: number = DAY_MS / 4;
/** How many old layers' tags one round reads. */
const TAGS_PER_ROUND = 10_000;
const MAX_CANDIDATES = 200_000;

type Generation = "young" | "old";

export class Collector {
  /** The layers of each stored sandbox, while its version stays. */
  private remembered = new Map<string, { version: string; layers: string[] }>();
  /** Each takes one step in a round. */
  private readonly passes = new Map<Generation, AsyncGenerator<void>>();
  private readonly search: TagSearch;

  constructor(
    private readonly parts: SyncParts,
    private readonly hosts: Hosts,
    feed: Feed,
    private readonly graceMs: number,
    private readonly tagsPerRound: number = TAGS_PER_ROUND,
  ) {
    this.search = new TagSearch(parts.objects, feed);
  }

  /** One round. */
  async collect(): Promise<void> {
    let survey: Promise<string[]> | undefined;
    const unneeded = (): Promise<string[]> => (survey ??= this.unneeded());
    for (const generation of ["young", "old"] as const) {
      const pass = this.passes.get(generation) ?? this.pass(generation, await unneeded());
      this.passes.delete(generation);
      if (!(await pass.next()).done) this.passes.set(generation, pass);
    }
  }

  /** Marks the layers, made between these times, that a host uploaded and was then lost before anything listed them. */
  async markStrays(from: number, until: number): Promise<void> {
    const { objects, layers, syncState, signal } = this.parts;
    const hex = Math.max(0, from).toString(16).padStart(12, "0");
    const strays = new Set<string>();
    for await (const { name: id } of objects.list(Prefix.layers, `${hex.slice(0, 8)}-${hex.slice(8)}`)) {
      if (birthOf(id) > until) break;
      if (!layers.isListed(id)) strays.add(id);
    }
    for await (const _ of this.search.since(from, strays)) signal.throwIfAborted();
    for (const id of strays)
      if (!(await objects.version(Prefix.doomed + id))) syncState.markChanged(Prefix.doomed + id);
  }

  private async *pass(generation: Generation, unneeded: string[]): AsyncGenerator<void> {
    const began = Date.now();
    const own = unneeded.filter((id) => birthOf(id) > began - YOUNG_MS === (generation === "young"));
    const candidates = new Set(own.slice(0, MAX_CANDIDATES));
    const earliest = candidates.values().reduce((time, id) => Math.min(time, birthOf(id)), began);
    let budget = generation === "old" ? this.tagsPerRound : Number.POSITIVE_INFINITY;
    for await (const { listed, looked } of this.search.since(earliest, candidates)) {
      await this.unmark(listed);
      budget -= looked;
      if (budget > 0) continue;
      yield;
      budget = this.tagsPerRound;
    }
    if (candidates.size === 0) return;
    // A host that started one of these just before its tag went has claimed it by the next round.
    yield;
    // Claims come before tags, because a need moves from the first to the second.
    const still = new Set(await this.unneeded()).intersection(candidates);
    for await (const { listed } of this.search.since(began, still)) await this.unmark(listed);
    for await (const batch of inBatches(still, 16)) await allFinished(batch.map((id) => this.delete(id)));
  }

  /** Whoever deletes the tag that lists them marks them again. */
  private async unmark(ids: string[]): Promise<void> {
    const { objects, signal } = this.parts;
    signal.throwIfAborted();
    for await (const batch of inBatches(ids)) await allFinished(batch.map((id) => objects.delete(Prefix.doomed + id)));
  }

  /** The mark goes last. */
  private async delete(id: string): Promise<void> {
    const { objects, layers, signal } = this.parts;
    signal.throwIfAborted();
    for (const { key, name } of await Array.fromAsync(objects.list(`${Prefix.derived}${id}/`))) {
      const derivation = await objects.read<{ layers: string[] }>(Prefix.derivations + name);
      if (derivation?.layers.at(-1) === id) await objects.delete(Prefix.derivations + name);
      await objects.delete(key);
    }
    if (layers.isListed(id) || layers.isPinned(id)) return;
    for (const prefix of [Prefix.reads, Prefix.layers, Prefix.doomed]) await objects.delete(prefix + id);
  }

  /** The layers whose marks are due, and that no host and no stored sandbox needs. It throws unless it saw all. */
  private async unneeded(): Promise<string[]> {
    const { objects, layers } = this.parts;
    const due: string[] = [];
    for await (const { name, age } of objects.list(Prefix.doomed)) if (age > this.graceMs) due.push(name);
    if (due.length === 0) return [];
    const elsewhere = await this.neededElsewhere();
    // This host marks one again when its snapshot goes. For any other need, the mark stays and is checked again.
    await this.unmark(due.filter((id) => layers.isListed(id)));
    return due.filter((id) => !elsewhere.has(id) && !layers.isListed(id) && !layers.isPinned(id));
  }

  private async neededElsewhere(): Promise<Set<string>> {
    const { objects, hostId } = this.parts;
    const others = (await this.hosts.refresh()).filter(({ name, age }) => name !== hostId && age <= FORGOTTEN_MS);
    const needed = new Set<string>();
    const need = (ids: string[] = []): void => {
      for (const id of ids) needed.add(id);
    };
    const claimed = async ({ name }: { name: string }): Promise<void> =>
      need((await objects.read<{ layers: string[] }>(Prefix.claims + name))?.layers);
    for await (const batch of inBatches(others)) await allFinished(batch.map(claimed));
    const remembered: Collector["remembered"] = new Map();
    const stored = async ({ key, version }: { key: string; version: string }): Promise<void> => {
      const known = this.remembered.get(key);
      const layers = known?.version === version ? known.layers : await this.layersIn(key);
      remembered.set(key, { version, layers });
      need(layers);
    };
    for await (const batch of inBatches(objects.list(Prefix.sandboxes))) await allFinished(batch.map(stored));
    this.remembered = remembered;
    return needed;
  }

  private async layersIn(key: string): Promise<string[]> {
    const object = await this.parts.objects.read<SandboxObject>(key);
    return object ? layersOf(object.snapshot.manifest) : [];
  }
}
