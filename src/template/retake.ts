/** Takes a built template's snapshot again, on this host's VMM. */
import { kindOf, messageOf } from "../base/errors.ts";
import type { Logger } from "../base/log.ts";
import type { Manifest, Snapshot } from "../db/manifest.ts";
import type { HeldSnapshot } from "../storage/catalog/snapshots.ts";
import { type BakeParts, bake, type TemplateConfig } from "./bake.ts";
import type { BuildInfo } from "./origins.ts";

export interface Retake {
  /** The caller keeps its layers pinned. */
  manifest: Manifest & BuildInfo;
  hostname: string;
  /** Called in the transaction that stores the snapshot. */
  record(snapshot: Snapshot): void;
  log: Logger;
}

function configOf(manifest: Retake["manifest"]): TemplateConfig {
  const { cpuCount, memoryMB, diskSizeMB, defaults, image, program, startup, fromTemplate, init, modules } = manifest;
  const { templateId } = manifest;
  return { cpuCount, memoryMB, diskSizeMB, defaults, image, program, startup, fromTemplate, templateId, init, modules };
}

/**
 * The template's disk keeps what its start command wrote in the build, so that every variant has the same files. Some
 * commands cannot start twice, or trip over their own lock file. Those get the disk as the build's steps left it.
 */
export async function retake(parts: BakeParts, order: Retake, signal: AbortSignal): Promise<HeldSnapshot> {
  const { manifest, hostname, record, log } = order;
  const { disk, sharedLayers = disk.length, startup } = manifest;
  const common = {
    guestConfig: configOf(manifest),
    hostname,
    record,
    signal,
    log: (line: string) => log.debug(line),
  };
  try {
    return await bake(parts, { ...common, layers: disk });
  } catch (error) {
    if (kindOf(error) !== "invalid" || !startup || sharedLayers === disk.length) throw error;
    log.warn(`Trying again without the files that the start command wrote in the build. ${messageOf(error)}`);
    return await bake(parts, { ...common, layers: disk.slice(0, sharedLayers) });
  }
}
