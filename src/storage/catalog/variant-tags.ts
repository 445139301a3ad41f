/**
 * A variant is a build's snapshot, taken again in another size, or on a host that cannot restore the first. A build's
 * variants are the tags of templates that no user sees. So they reach the store as any tag does, and even a host that
 * knows nothing of variants keeps their layers alive.
 */

import { and, eq, gt, inArray, lt, sql } from "drizzle-orm";
import { sha256 } from "../../base/ids.ts";
import type { Database } from "../../db/database.ts";
import type { Machine, Snapshot, VmmIdentity } from "../../db/manifest.ts";
import { tags, templates } from "../../db/schema.ts";
import type { Snapshots } from "./snapshots.ts";

/** No name that a user gives has a dot. */
const OWN_SIZE = "variants.";
/** Apart from the rest, since earlier releases take each of those to have the build's size. */
const OTHER_SIZES = "sizes.";
const PREFIXES: string[] = [OWN_SIZE, OTHER_SIZES];
const SWEEP_STEP = 200;
const SWEEP_REST_MS = 20;

/** The ID of the template that holds a build's variants. Here and below, `size` is absent for the build's own. */
export function variantsIdOf(buildId: string, size?: Machine): string {
  return (size ? OTHER_SIZES : OWN_SIZE) + buildId;
}

export function variantsIdsOf(buildId: string): string[] {
  return PREFIXES.map((prefix) => prefix + buildId);
}

/** Undefined for any other template. */
export function buildIdOf(templateId: string): string | undefined {
  const prefix = PREFIXES.find((each) => templateId.startsWith(each));
  return prefix && templateId.slice(prefix.length);
}

/** Hosts of one kind write the same tag, so the store ends up with one variant even if they race. */
export function variantTagOf(vmm: VmmIdentity, size?: Machine): string {
  const kind = sha256(JSON.stringify(vmm)).toString("hex").slice(0, 16);
  return size ? `${kind}-${size.cpuCount}-${size.memoryMB}` : kind;
}

/** Keeps each build's variants for as long as the build has a tag. */
export class VariantTags {
  private readonly tagsOf: { all(values: { id: string }): { tag: string; snapshotId: string }[] };
  private readonly firstTagAt: { get(values: { id: string }): { templateId: string } | undefined };

  constructor(
    private readonly db: Database,
    private readonly snapshots: Snapshots,
  ) {
    const id = sql.placeholder("id");
    this.tagsOf = db.orm.select().from(tags).where(eq(tags.templateId, id)).prepare();
    this.firstTagAt = db.orm.select().from(tags).where(eq(tags.snapshotId, id)).limit(1).prepare();
  }

  /** The IDs of the snapshots of those of one size. */
  of(buildId: string, size?: Machine): string[] {
    const ending = size ? `-${size.cpuCount}-${size.memoryMB}` : "";
    const all = this.tagsOf.all({ id: variantsIdOf(buildId, size) });
    return all.filter(({ tag }) => tag.endsWith(ending)).map(({ snapshotId }) => snapshotId);
  }

  /** The ID of the template whose build it is, while it has a tag. */
  ownerOf(buildId: string): string | undefined {
    return this.firstTagAt.get({ id: buildId })?.templateId;
  }

  /** In the transaction that stores the snapshot. A build that has lost its tags meanwhile gets none. */
  add(buildId: string, { id: snapshotId, manifest }: Snapshot, size?: Machine): void {
    const ownerId = this.ownerOf(buildId);
    if (!ownerId) return;
    const before = this.of(buildId, size);
    const [id, now] = [variantsIdOf(buildId, size), Date.now()];
    const { orm } = this.db;
    const { project, key } = orm.select().from(templates).where(eq(templates.id, ownerId)).get() ?? {};
    const holder = { id, kind: "variant", project, key, createdAt: now, updatedAt: now } as const;
    orm.insert(templates).values(holder).onConflictDoNothing().run();
    const target = { snapshotId, createdAt: now };
    orm
      .insert(tags)
      .values({ templateId: id, tag: variantTagOf(manifest.vmm, size), ...target })
      .onConflictDoUpdate({ target: [tags.templateId, tags.tag], set: target })
      .run();
    queueMicrotask(() => this.snapshots.collect(before));
  }

  /** Removes the variants of those of these builds that have no tag. Their sandboxes carry on. It never fails. */
  prune(buildIds: readonly string[]): void {
    for (const buildId of buildIds) {
      try {
        const ids = variantsIdsOf(buildId);
        const variants = ids.flatMap((id) => this.tagsOf.all({ id }));
        if (variants.length === 0 || this.ownerOf(buildId)) continue;
        this.db.orm.delete(templates).where(inArray(templates.id, ids)).run();
        this.snapshots.collect(variants.map(({ snapshotId }) => snapshotId));
      } catch {
        // The change that it follows has been made. On a full disk, the sweep comes back to this.
      }
    }
  }

  /**
   * Prunes, a few at a time, what a crash left or another host stored too late. One made since `before` is spared, as
   * its build's own tag may still be on its way to the store.
   */
  async sweep(before: number, signal: AbortSignal): Promise<void> {
    for (const prefix of PREFIXES) await this.sweepUnder(prefix, before, signal);
  }

  private async sweepUnder(prefix: string, before: number, signal: AbortSignal): Promise<void> {
    for (let after: string | undefined = prefix; after && !signal.aborted; await Bun.sleep(SWEEP_REST_MS)) {
      const rest = this.db.orm
        .select({ id: templates.id, createdAt: templates.createdAt })
        .from(templates)
        .where(and(gt(templates.id, after), lt(templates.id, prefix.replace(".", "/"))));
      const rows: { id: string; createdAt: number }[] = rest.orderBy(templates.id).limit(SWEEP_STEP).all();
      this.prune(rows.filter(({ createdAt }) => createdAt < before).map(({ id }) => id.slice(prefix.length)));
      after = rows.at(-1)?.id;
    }
  }
}
