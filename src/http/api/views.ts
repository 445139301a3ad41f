/** How sandboxes and snapshots look in answers. */

import type { Context } from "elysia";
import type { Manifest, Shape } from "../../db/manifest.ts";
import type { Page } from "../../db/page.ts";
import { canSee, unqualify } from "../../db/project.ts";
import type { Profile, SandboxRecord } from "../../db/schema.ts";
import { imageDrives, type ReadyDrive } from "../../sandbox/drives.ts";
import type { Tagged } from "../../storage/catalog/templates.ts";
import { ENVD_VERSION, NEXT_TOKEN_HEADER, STORE, UNREACHED_HEADER } from "./constants.ts";
import type { ApiParts } from "./parts.ts";
import type { ListedSandbox, MountedDrive, Sandbox, SandboxDetail } from "./schemas/sandboxes.ts";
import type { Snapshot } from "./schemas/snapshots.ts";

export function timestamp(milliseconds: number): string {
  return new Date(milliseconds).toISOString();
}

export function noContent(): Response {
  return new Response(null, { status: 204 });
}

export function driveView({ source, readOnly, mountPath, subPath }: ReadyDrive): MountedDrive {
  const { id: driveID, reference: image, digest, sizeMB: diskSizeMB } = source;
  return { driveID, source: { image, digest }, readOnly, mountPath, subPath, diskSizeMB };
}

function shapeOf({ cpuCount, memoryMB, diskSizeMB }: Manifest): Shape {
  return { cpuCount, memoryMB, diskSizeMB };
}

/** Returns a page's items, and puts the token of the next page in a header. */
export function paged<Item>(
  { items, nextToken, complete }: Page<Item> & { complete?: boolean },
  set: Context["set"],
): Item[] {
  if (complete === false) set.headers[UNREACHED_HEADER] = STORE;
  if (nextToken) set.headers[NEXT_TOKEN_HEADER] = nextToken;
  return items;
}

export type ViewsParts = ApiParts<
  "config" | "supervisor" | "snapshots" | "storeSync" | "syncState" | "history" | "profiles"
>;

export function progressOf(
  { history }: ApiParts<"history">,
  profile: Profile | undefined,
): Pick<ListedSandbox, "origin" | "steps" | "exitCode"> {
  const cursor = profile && history.cursor(profile.id);
  const { kind, id, step } = profile?.origin ?? {};
  return { origin: kind && id ? { kind, id, step } : undefined, steps: cursor?.step, exitCode: cursor?.exitCode };
}

export class Views {
  constructor(private readonly node: ViewsParts) {}

  sandbox(record: SandboxRecord): Sandbox {
    const { secure, ingress } = record.settings;
    const { domain, apiAddr } = this.node.config;
    return {
      ...this.identity(record),
      envdAccessToken: secure ? record.accessToken : undefined,
      trafficAccessToken: ingress?.allowPublicTraffic === false ? record.trafficToken : undefined,
      // Without one, the SDKs would name E2B's own.
      domain: domain ?? `localhost:${apiAddr.port}`,
    };
  }

  /** Says in a Server-Timing header how long these phases of a sandbox's last start or capture took. */
  timing(id: string, phases: ("vmm" | "guest" | "stopped")[], set: Context["set"]): void {
    const timing = this.node.supervisor.running.get(id)?.timing ?? {};
    const known = phases.filter((phase) => timing[phase] !== undefined);
    if (known.length > 0)
      set.headers["server-timing"] = known.map((phase) => `${phase};dur=${timing[phase]?.toFixed(2)}`).join(", ");
  }

  listed(record: SandboxRecord): ListedSandbox {
    const unresponsiveSince = this.node.supervisor.running.get(record.id)?.agent.unresponsiveSince;
    return {
      ...this.identity(record),
      ...shapeOf(this.node.snapshots.manifest(record.snapshotId)),
      ...this.node.storeSync.ofSandbox(record),
      project: record.settings.project,
      nodeID: this.node.syncState.hostId,
      startedAt: timestamp(record.startedAt),
      endAt: timestamp(record.endAt),
      state: record.run ? "running" : "paused",
      unresponsiveSince: unresponsiveSince ? timestamp(unresponsiveSince) : undefined,
      metadata: record.settings.metadata,
      parent: record.parent ?? undefined,
      ...progressOf(this.node, this.node.profiles.find(record.id)),
      volumeMounts: record.settings.volumeMounts?.map(({ name, path, readOnly }) => ({ name, path, readOnly })),
      pausedRetentionSeconds: null,
      expiresAt: null,
    };
  }

  detail(record: SandboxRecord): SandboxDetail {
    const { onTimeout, autoResume = false, ingress, egress, recovered } = record.settings;
    const { priority, diskMBps, diskIops, networkMBps, history, keepSteps } = record.settings;
    const checkpointAt = this.node.storeSync.checkpointOf(record);
    const { allowInternetAccess = true, ...lists } = egress ?? {};
    const running = this.node.supervisor.running.get(record.id)?.drives.all.map(({ drive }) => drive);
    const drives = imageDrives(running ?? this.node.snapshots.manifest(record.snapshotId).drives);
    return {
      ...this.listed(record),
      ...this.sandbox(record),
      ...{ priority, diskMBps, diskIops, networkMBps, history, keepSteps },
      allowInternetAccess,
      attachedDrives: drives.length > 0 ? drives.map(driveView) : undefined,
      dormant: record.dormant,
      checkpointAt: checkpointAt ? timestamp(checkpointAt) : undefined,
      recovered: recovered && { ...recovered, capturedAt: timestamp(recovered.capturedAt) },
      network: egress ? { ...ingress, ...lists } : ingress,
      interruption: record.interruption ?? undefined,
      lifecycle: { onTimeout, autoResume },
    };
  }

  snapshot({ template, tag }: Tagged, viewer: string | undefined): Snapshot {
    const snapshotID = `${unqualify(viewer, template.name ?? template.id)}:${tag.tag}`;
    return {
      snapshotID,
      names: template.name ? [snapshotID] : [],
      sandboxID: (canSee(viewer, template.project) && template.sandboxId) || "",
      ...this.node.storeSync.ofTag({ template, tag }),
      ...shapeOf(this.node.snapshots.manifest(tag.snapshotId)),
      createdAt: timestamp(template.createdAt),
      updatedAt: timestamp(template.updatedAt),
    };
  }

  private identity({ id, templateId, alias }: SandboxRecord): Sandbox {
    return {
      sandboxID: id,
      templateID: templateId,
      alias: alias ?? undefined,
      clientID: "aenv",
      envdVersion: ENVD_VERSION,
    };
  }
}
