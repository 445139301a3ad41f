import { join } from "node:path";
import type { Logger } from "../base/log.ts";
import type { Storage } from "../block/storage.ts";
import type { Layers } from "../catalog/layers.ts";
import type { Snapshots } from "../catalog/snapshots.ts";
import type { Templates } from "../catalog/templates.ts";
import type { Capturer } from "../sandbox/capture.ts";
import type { Launcher } from "../sandbox/launcher.ts";
import { BaseTemplate } from "./base.ts";
import { Builder } from "./builder.ts";
import { Builds } from "./builds.ts";
import { Uploads } from "./uploads.ts";
import { Workbench } from "./workbench.ts";

export interface BuildingParts {
  storage: Storage;
  layers: Layers;
  snapshots: Snapshots;
  templates: Templates;
  launcher: Launcher;
  capturer: Capturer;
  /** The server's folder. */
  home: string;
  applierPath: string;
  concurrency: number;
  searchRegistries: string[];
  log: Logger;
}

export interface Building {
  builds: Builds;
  base: BaseTemplate;
  uploads: Uploads;
}

/** The part of the composition root that makes templates. */
export function wireBuilding(parts: BuildingParts): Building {
  const { templates, snapshots, launcher } = parts;
  const uploads = new Uploads(join(parts.home, "uploads"), parts.log);
  const builder = new Builder({ ...parts, uploads, workbench: new Workbench(parts.storage, parts.layers) });
  const builds = new Builds(builder, templates, snapshots, parts.concurrency, parts.log);
  return { builds, uploads, base: new BaseTemplate(templates, snapshots, builds, launcher.vmm.identity) };
}
