/**
 * Finds out which layers no stored tag lists. A layer's ID says when it was made, and only a tag that was written later
 * can list it. So for recent layers, which most unused ones are, it reads only the templates that the feed names.
 */

import { LRUCache } from "lru-cache";
import { allFinished } from "../../base/async.ts";
import { layersOf } from "../../db/manifest.ts";
import { type Feed, type FeedEntry, LATE_MS, RECOVERY } from "./feed.ts";
import { inBatches, type ListedObject, type Objects, Prefix, type TagObject, tagsPrefix } from "./objects.ts";

const REMEMBERED_IDS = 500_000;

/** When a layer was made, which is the start of its UUID. For any other name it is 0. */
export function birthOf(layerId: string): number {
  const [, high, low] = /^([0-9a-f]{8})-([0-9a-f]{4})-7/.exec(layerId) ?? [];
  return high ? Number.parseInt(high + low, 16) : 0;
}

export class TagSearch {
  /** By a tag's key and version, or by the feed's last entry for a template. */
  private readonly remembered = new LRUCache<string, string[]>({
    maxSize: REMEMBERED_IDS,
    sizeCalculation: (layers) => layers.length + 1,
  });

  constructor(
    private readonly objects: Objects,
    private readonly feed: Feed,
  ) {}

  /**
   * Takes out of `layers` those that any tag lists which was written since that time. It yields each step's findings,
   * with how many tags or templates it looked at, so that the caller sets the pace.
   */
  async *since(time: number, layers: Set<string>): AsyncGenerator<{ listed: string[]; looked: number }> {
    if (layers.size === 0) return;
    for await (const found of this.feed.covers(time - LATE_MS) ? this.inChanged(time) : this.inAll()) {
      yield { listed: found.flat().filter((id) => layers.delete(id)), looked: found.length };
      if (layers.size === 0) return;
    }
  }

  private async *inAll(): AsyncGenerator<string[][]> {
    for await (const batch of inBatches(this.objects.list(Prefix.tags)))
      yield await allFinished(batch.map((listed) => this.ofTag(listed)));
  }

  private async *inChanged(time: number): AsyncGenerator<string[][]> {
    const last = new Map<string, FeedEntry>();
    for await (const entry of this.feed.since(time)) if (entry.subject !== RECOVERY) last.set(entry.subject, entry);
    for await (const batch of inBatches(last.values()))
      yield await allFinished(batch.map((each) => this.ofEntry(each)));
  }

  private async ofEntry({ key, at, subject }: FeedEntry): Promise<string[]> {
    const known = this.remembered.get(key);
    if (known) return known;
    const layers: string[] = [];
    for await (const listed of this.objects.list(tagsPrefix(subject))) layers.push(...(await this.ofTag(listed)));
    // Until then, the write that the entry announces may still be on its way.
    if (at < Date.now() - 2 * LATE_MS) this.remembered.set(key, layers);
    return layers;
  }

  private async ofTag({ key, version }: ListedObject): Promise<string[]> {
    const known = this.remembered.get(`${key} ${version}`);
    if (known) return known;
    const object = await this.objects.read<TagObject>(key);
    const layers = object ? layersOf(object.snapshot.manifest) : [];
    this.remembered.set(`${key} ${version}`, layers);
    return layers;
  }
}
