import { hostname } from "node:os";
import { inArray } from "drizzle-orm";
import { Semaphore } from "../../base/async.ts";
import { AenvError } from "../../base/errors.ts";
import { layersOf } from "../../db/manifest.ts";
import { sandboxes, snapshotLayers, stepCaptures } from "../../db/schema.ts";
import { isForeign } from "../block/source.ts";
import { BASE_TEMPLATE, templateIdOf } from "../catalog/templates.ts";
import { type HostObject, Prefix, parseTagKey } from "./objects.ts";
import type { SyncParts } from "./parts.ts";
import { DEPENDS_ON_STORE } from "./push.ts";

/** Tells the other hosts of a store that this one lives, and which layers it needs that no stored tag lists. */
export class Heartbeat {
  private readonly writing = new Semaphore(1);
  private claimed: string | undefined;

  constructor(private readonly parts: SyncParts) {}

  /** Throws a conflict if this home's layers are in some other store. */
  async checkStore(): Promise<void> {
    const { syncState, objects, hostId } = this.parts;
    const before = syncState.fact(DEPENDS_ON_STORE);
    if (!before || (await objects.version(Prefix.hosts + hostId))) return;
    const next = "Set AENV_STORE back, or copy that store's contents to the new one";
    throw new AenvError("conflict", `This home's layers are in ${before}, and not in ${objects.store.url}. ${next}`);
  }

  async beat(): Promise<void> {
    const host: HostObject = { hostname: hostname(), feedsSince: this.parts.syncState.feedsSince };
    // The time makes each write a new version.
    await this.parts.objects.write(Prefix.hosts + this.parts.hostId, { ...host, at: Date.now() });
    await this.claim();
  }

  claim(): Promise<void> {
    return this.writing.run(async () => {
      const layers = [...this.needed()].filter((id) => !isForeign(id)).sort();
      if (layers.join() === this.claimed) return;
      await this.parts.objects.write(Prefix.claims + this.parts.hostId, { layers });
      this.claimed = layers.join();
    });
  }

  private needed(): Set<string> {
    const { db, layers, syncState, templates, snapshots } = this.parts;
    const ofSteps = db.orm.select({ id: stepCaptures.snapshotId }).from(stepCaptures);
    const own = db.orm.select({ id: sandboxes.snapshotId }).from(sandboxes).union(ofSteps);
    const ofSandboxes = inArray(snapshotLayers.snapshotId, own);
    const rows = db.orm.selectDistinct({ id: snapshotLayers.layerId }).from(snapshotLayers).where(ofSandboxes).all();
    const pending = syncState.pending(Prefix.tags);
    const unstored = new Set([templateIdOf(BASE_TEMPLATE), ...pending.map(({ key }) => parseTagKey(key).templateId)]);
    const tagged = [...unstored]
      .flatMap((id) => templates.tags(id))
      .map(({ snapshotId }) => snapshots.manifest(snapshotId));
    return new Set([...layers.pinned(), ...rows.map(({ id }) => id), ...tagged.flatMap(layersOf)]);
  }
}
