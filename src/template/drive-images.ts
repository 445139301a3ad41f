import { LRUCache } from "lru-cache";
import { untilAborted } from "../base/abort.ts";
import { SingleFlight } from "../base/async.ts";
import { isOutage, messageOf } from "../base/errors.ts";
import { repeat } from "../base/repeat.ts";
import { type DriveSource, MANIFEST_VERSION, type Manifest, type VmmIdentity } from "../db/manifest.ts";
import { type DriveImage, DriveTags, driveIdOf } from "../storage/catalog/drive-tags.ts";
import type { Image } from "../storage/image/image.ts";
import { parseReference } from "../storage/image/reference.ts";
import type { RuntimeParts } from "../vm/runtime/parts.ts";
import type { Images } from "./images.ts";

/** A tag is taken to mean the same image for this long, so that a burst of creates asks the registry once. */
export const TAG_TRUST_MS = 30_000;
/** How long a registry may hold up a create whose image is converted already. */
const RECHECK_MS = 5000;
const TRUSTED_TAGS = 10_000;
/** Uses are recorded, and unused images looked for, this many times in the span that they are kept. */
const STEPS_PER_RETENTION = 16;

export interface DriveImagesParts extends RuntimeParts<"db" | "snapshots" | "log"> {
  images: Pick<Images, "resolve" | "of">;
  vmm: VmmIdentity;
  /** Brings in the tags that the store has for a template. It never fails. */
  lookUp(templateId: string): Promise<void>;
  /** How long an image is kept after it was last attached. */
  retentionMs: number;
}

export interface ConvertedDrive {
  source: DriveSource;
  layers: string[];
}

type DriveManifest = Manifest & Required<Pick<Manifest, "image">>;

/** Converts each image for drives once, however many ask for it, and keeps it until it has long gone unused. */
export class DriveImages implements Disposable {
  private readonly tags: DriveTags;
  private readonly flights = new SingleFlight<void>();
  private readonly trusted = new LRUCache<string, true>({ max: TRUSTED_TAGS, ttl: TAG_TRUST_MS });
  private readonly stopping = new AbortController();

  constructor(private readonly parts: DriveImagesParts) {
    const { db, snapshots, retentionMs, log } = parts;
    const { signal } = this.stopping;
    this.tags = new DriveTags(db, snapshots);
    repeat(Math.min(retentionMs / STEPS_PER_RETENTION, 3_600_000), "remove unused drives", log, signal, async () => {
      while (!signal.aborted && this.tags.expire(Date.now() - retentionMs) > 0) await Bun.sleep(20);
    });
  }

  has(drive: DriveImage): boolean {
    return this.tags.find(drive) !== undefined;
  }

  /** Its layers stay until `pins` is disposed. A caller that gives up leaves the work running for the next one. */
  async hold(
    drive: DriveImage,
    pins: DisposableStack,
    { signal, recheck = false }: { signal?: AbortSignal; recheck?: boolean } = {},
  ): Promise<ConvertedDrive> {
    const id = driveIdOf(drive);
    const current = parseReference(drive.image).digest || (!recheck && this.trusted.has(id));
    let tag = current ? this.tags.find(drive) : undefined;
    for (; !tag; tag = this.tags.find(drive)) {
      const refreshed = this.flights.run(id, () => this.refresh(drive, id));
      await untilAborted(refreshed, signal);
    }
    const { manifest } = pins.use(this.parts.snapshots.hold(tag.snapshotId));
    if (Date.now() - tag.createdAt > this.parts.retentionMs / STEPS_PER_RETENTION)
      this.tags.noteUse(drive, tag.snapshotId);
    return { source: { ...(manifest as DriveManifest).image, sizeMB: manifest.diskSizeMB }, layers: manifest.disk };
  }

  [Symbol.dispose](): void {
    this.stopping.abort();
  }

  private async refresh(drive: DriveImage, id: string): Promise<void> {
    const { lookUp, images, log } = this.parts;
    if (!this.has(drive)) await lookUp(id);
    const known = this.digestOf(drive);
    if (known && parseReference(drive.image).digest) return;
    const patience = known ? AbortSignal.timeout(RECHECK_MS) : this.stopping.signal;
    const image = await images.resolve(drive.image, patience).catch((error: unknown) => {
      if (!known || !(patience.aborted || isOutage(error))) throw error;
      log.warn(`Using ${drive.image} as it was last seen (${known}): ${messageOf(error)}`);
    });
    // Another host may have the tag's new image already.
    if (image && known && known !== image.digest) await lookUp(id);
    if (image && this.digestOf(drive) !== image.digest) await this.convert(drive, image);
    this.trusted.set(id, true);
  }

  private digestOf(drive: DriveImage): string | undefined {
    const tag = this.tags.find(drive);
    return tag && this.parts.snapshots.manifest(tag.snapshotId).image?.digest;
  }

  private async convert(drive: DriveImage, image: Image): Promise<void> {
    const { images, vmm, log } = this.parts;
    const { reference, digest } = image;
    log.info(`Converting ${reference} (${digest}) for drives`);
    using pins = new DisposableStack();
    const { layers, diskSizeMB } = await images
      .of(drive.project)
      .convert(image, drive.sizeMB, pins, this.stopping.signal);
    const noGuest = { cpuCount: 0, memoryMB: 0, memory: [], agentProtocol: 0, defaults: { user: "root", env: {} } };
    const stack = { disk: layers, diskSizeMB, sharedLayers: layers.length, image: { reference, digest } };
    const manifest: DriveManifest = { ...noGuest, ...stack, version: MANIFEST_VERSION, vmm };
    this.tags.add(drive, { id: Bun.randomUUIDv7(), manifest, state: Buffer.alloc(0), createdAt: Date.now() });
  }
}
