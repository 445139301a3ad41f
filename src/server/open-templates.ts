import { join } from "node:path";
import type { CoreParts } from "../sandbox/parts.ts";
import { BaseTemplate } from "../template/base.ts";
import { Builder } from "../template/builder.ts";
import { Builds } from "../template/builds.ts";
import { DiskCache } from "../template/disk-cache.ts";
import { DriveImages } from "../template/drive-images.ts";
import { Images } from "../template/images.ts";
import { OnDemand } from "../template/on-demand.ts";
import { retake } from "../template/retake.ts";
import { Uploads } from "../template/uploads.ts";
import { Variants } from "../template/variants.ts";
import type { Basics } from "./basics.ts";

type BuildingParts = CoreParts<
  | "db"
  | "coordinator"
  | "blockExports"
  | "layers"
  | "snapshots"
  | "templates"
  | "storeSync"
  | "launcher"
  | "capturer"
  | "quotas"
>;

export interface Building {
  builds: Builds;
  base: BaseTemplate;
  uploads: Uploads;
  images: Images;
  diskCache: DiskCache;
  driveImages: DriveImages;
  onDemand: OnDemand;
  variants: Variants;
}

/** The part of the composition root that makes templates. */
export function openTemplates({ shim, home, config, log }: Basics, core: BuildingParts, applierPath: string): Building {
  const { templates, snapshots, storeSync, coordinator } = core;
  const { searchRegistries, registryMirrors: mirrors, imageMetadataKey, buildConcurrency: concurrency } = config;
  const vmm = core.launcher.vmm.identity;
  const uploads = new Uploads(join(home.path, "uploads"), log);
  const diskCache = new DiskCache(core.blockExports, core.layers);
  const parts = { ...core, shim, log, uploads, diskCache, home: home.path };
  const images = new Images({ ...parts, applierPath, searchRegistries, mirrors });
  const builder = new Builder({ ...parts, images, sdkInit: config.sdkInit === "on" });
  const builds = new Builds(builder, templates, snapshots, concurrency, log, async ({ id, target: { owner } }) => {
    await core.quotas.checkStorage(owner.project);
    return core.quotas.reserve(owner.project, id, { builds: 1 });
  });
  const lookUp = (reference: string): Promise<void> => storeSync.lookUp(reference);
  // The API has just looked for what a create names.
  const lookUpOnce = async (name: string): Promise<void> =>
    void (await storeSync.lookUps.lookUp(name, { trustAbsence: true }));
  const onDemand = new OnDemand({ templates, builds, images, imageMetadataKey, lookUp: lookUpOnce });
  const lookUpHidden = (id: string): Promise<void> => coordinator.awaitUploads(id).then(() => lookUp(id));
  const retentionMs = config.driveRetention * 1000;
  const driveImages = new DriveImages({ ...parts, images, vmm, retentionMs, lookUp: lookUpHidden });
  const variants = new Variants({
    ...parts,
    vmm,
    concurrency,
    retake: (order) => builds.alongside((signal) => retake(core, order, signal)),
    lookUp: lookUpHidden,
  });
  const base = new BaseTemplate(templates, snapshots, builds, vmm);
  return { builds, uploads, images, diskCache, driveImages, onDemand, variants, base };
}
