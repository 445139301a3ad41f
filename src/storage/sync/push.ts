import { EventEmitter } from "node:events";
import { existsSync } from "node:fs";
import { SingleFlight } from "../../base/async.ts";
import { layersOf } from "../../db/manifest.ts";
import { packLayer } from "../block/remote/pack.ts";
import { isForeign } from "../block/source.ts";
import { isBuiltIn, type Tag, type TemplateRow } from "../catalog/templates.ts";
import { buildIdOf } from "../catalog/variant-tags.ts";
import { layerKey } from "../store/store.ts";
import { noteChange } from "./feed.ts";
import { indexKeysOf, ListIndex } from "./list-index.ts";
import { Prefix, packSnapshot, packTag, parseTagKey, type SandboxObject, type TagObject } from "./objects.ts";
import type { SyncParts } from "./parts.ts";
import { awaitBorrowed } from "./unstored.ts";

/** Set once a layer exists only in the store. */
export const DEPENDS_ON_STORE = "depends on store";

/** Makes one key of the store agree with this host: its layers first, the object that lists them last. */
export class Pusher extends EventEmitter<{ stored: [key: string]; replaced: [before: TagObject] }> {
  private readonly uploads = new SingleFlight<void>();

  constructor(private readonly parts: SyncParts) {
    super();
  }

  push(key: string): Promise<void> {
    const { syncState, locks } = this.parts;
    return locks.run(key, async () => {
      const change = syncState.pendingChange(key);
      if (!change) return;
      this.parts.coordinator.checkWritable();
      syncState.markSynced(key, await this.send(key), change.revision);
      this.emit("stored", key);
    });
  }

  async storeLayers(layers: string[]): Promise<void> {
    using _pins = this.parts.layers.pin(layers);
    for (const id of layers) await this.uploads.run(id, () => this.upload(id));
  }

  /** The tag that a key stands for, and whether it is one that no other host should get. */
  tagOf(key: string): { template: TemplateRow; tag: Tag; builtIn: boolean } | undefined {
    const { templates, snapshots } = this.parts;
    const wanted = parseTagKey(key);
    const template = templates.row(wanted.templateId);
    const tag = template && templates.tags(template.id).find(({ tag }) => tag === wanted.tag);
    if (!template || !tag) return undefined;
    const buildId = buildIdOf(template.id);
    const owner = (buildId && templates.row(templates.variants.ownerOf(buildId) ?? "")) || template;
    return { template, tag, builtIn: isBuiltIn(owner, snapshots.manifest(tag.snapshotId)) };
  }

  /** Returns the version to remember, if any. */
  private async send(key: string): Promise<string | undefined> {
    if (key.startsWith(Prefix.tags)) return this.sendTag(key);
    if (key.startsWith(Prefix.sandboxes)) return this.sendSandbox(key);
    if (key.startsWith(Prefix.doomed)) await this.parts.objects.write(key, {});
    else await this.sendDerivation(key);
    return undefined;
  }

  /** The feed hears of it twice: before, for collectors, in case this host is lost meanwhile; and after, for readers. */
  private async sendTag(key: string): Promise<string | undefined> {
    const { snapshots, syncState, objects, layers } = this.parts;
    const { template, tag, builtIn } = this.tagOf(key) ?? {};
    if (builtIn && !syncState.version(key)) return undefined;
    const { templateId } = parseTagKey(key);
    const index = new ListIndex(objects);
    using snapshot = tag && !builtIn ? snapshots.hold(tag.snapshotId) : undefined;
    if (snapshot) await this.storeLayers(layersOf(snapshot.manifest));
    // One that is damaged can be replaced all the same.
    const reading = objects.read<TagObject>(key).catch(() => undefined);
    const [before] = await Promise.all([reading, noteChange(objects, templateId)]);
    let version: string | undefined;
    if (template && tag && snapshot) {
      version = await this.write(key, packTag(template, tag, snapshot), []);
      await index.add(template);
    } else {
      await objects.delete(key);
      if (before && (builtIn || !this.parts.templates.row(templateId)))
        await index.remove(templateId, indexKeysOf(before.template));
    }
    if (before && before.snapshot.id !== snapshot?.id) {
      // This host may never have held what it has replaced, and a collector may have just seen it still listed.
      for (const id of layersOf(before.snapshot.manifest))
        if (!isForeign(id) && !layers.isListed(id)) syncState.markChanged(Prefix.doomed + id);
      this.emit("replaced", before);
    }
    await noteChange(objects, templateId);
    return version;
  }

  private async sendSandbox(key: string): Promise<string | undefined> {
    const { records, snapshots, syncState, objects, hostId, histories } = this.parts;
    const stored = await objects.read<SandboxObject>(key);
    // Another host has recovered it. The next look at the store removes our copy.
    if (stored && stored.host !== hostId) return syncState.version(key);
    const id = key.slice(Prefix.sandboxes.length);
    const record = records.find(id);
    if (!record) {
      await histories?.unstore(id);
      return void (await objects.delete(key));
    }
    const resumed = record.run !== null;
    // While it runs, its last stored pause stays as something to fall back on, under its newest settings.
    if (resumed && !(this.parts.checkpoints && record.captured))
      return (
        stored &&
        this.write(
          key,
          { ...stored, resumed, record: { ...stored.record, settings: record.settings, endAt: record.endAt } },
          [],
        )
      );
    using snapshot = snapshots.hold(record.snapshotId);
    const object: SandboxObject = {
      host: hostId,
      resumed,
      record: { ...record, run: null },
      snapshot: packSnapshot(snapshot),
    };
    await histories?.store(id);
    return await this.write(key, object, layersOf(snapshot.manifest));
  }

  /** It stays in the store until its top layer goes, since templates that this host does not hold may be built on it. */
  private async sendDerivation(key: string): Promise<void> {
    const name = key.slice(Prefix.derivations.length);
    const layers = this.parts.layers.derivedHere(name);
    const top = layers?.at(-1);
    if (!layers) return;
    using _pins = this.parts.layers.pin(layers);
    if (top && !isForeign(top)) await this.parts.objects.write(`${Prefix.derived}${top}/${name}`, {});
    await this.write(key, { layers }, layers);
  }

  private async write(key: string, object: object, layers: string[]): Promise<string | undefined> {
    using _pins = this.parts.layers.pin(layers);
    await this.storeLayers(layers);
    this.parts.coordinator.checkWritable();
    await this.parts.objects.write(key, object);
    return await this.parts.objects.version(key);
  }

  /** A layer has a file in the layer folder until it is stored, so an upload that a crash cut short is simply repeated. */
  private async upload(id: string): Promise<void> {
    const { layers, objects, blockExports, syncState, db, signal } = this.parts;
    const path = layers.folder.path(id);
    if (isForeign(id)) return;
    if (!existsSync(path)) return await awaitBorrowed(this.parts, id);
    // First, so that after a crash at any later step the layer can be found and freed.
    syncState.markSynced(Prefix.layers + id, "begun");
    await db.sync();
    if (!(await objects.store.stat(layerKey(id)))) await objects.store.put(layerKey(id), packLayer(path), signal);
    if (!syncState.fact(DEPENDS_ON_STORE)) {
      syncState.establish(DEPENDS_ON_STORE, objects.store.url);
      await db.sync();
    }
    await blockExports.daemon.call("stored", { id });
  }
}
