/** Who pays for each layer. docs/guides/projects.md has the rule. */
import { stat } from "node:fs/promises";
import { setImmediate } from "node:timers/promises";
import { and, eq, gt, inArray, isNull, ne, or, type SQL, sql } from "drizzle-orm";
import { LRUCache } from "lru-cache";
import { Semaphore, withDeadline } from "../../base/async.ts";
import { layersOf, type Manifest } from "../../db/manifest.ts";
import { Pager } from "../../db/page.ts";
import type { Owner } from "../../db/project.ts";
import { sandboxes, snapshotLayers, snapshots, stepCaptures, tags, templates } from "../../db/schema.ts";
import { isForeign } from "../block/source.ts";
import { layerKey } from "../store/store.ts";
import type { Listing } from "./listing.ts";
import type { LookUps } from "./look-up.ts";
import type { SyncParts } from "./parts.ts";

const STEP = 100;
const AT_ONCE = 16;
const REMEMBERED_LAYERS = 200_000;
const REMEMBER_MS = 600_000;
/** A project is measured again after this long, or after so many times what its last measurement took. */
const FRESH_MS = 1000;
const REST = 20;
/** A quota's check waits this long for a new figure, and then goes by the last. */
const PATIENCE_MS = 250;

/** How often a quota looks for what other hosts have stored. */
const FETCH_MS = 30_000;

/** What one template, snapshot, volume or sandbox adds to what is stored. */
export interface Charge extends Owner {
  /** For a sandbox's own captures and writes. */
  sandboxId?: string;
  bytes: number;
}

/** `origins` are the templates that it comes from. */
type User = Omit<Charge, "bytes"> & { layers: string[]; origins: (string | undefined)[] };

interface Total {
  catalog: number;
  sandboxes: number;
}

function originsOf({ templateId, fromTemplate }: Manifest & { fromTemplate?: string }): (string | undefined)[] {
  return [templateId, fromTemplate];
}

export class StoredBytes {
  private readonly sizes = new LRUCache<string, number>({ max: REMEMBERED_LAYERS });
  private readonly operators = new LRUCache<string, boolean>({ max: REMEMBERED_LAYERS, ttl: REMEMBER_MS });
  private readonly measuring = new Semaphore(AT_ONCE);
  private readonly totals = new Map<string, { total: Total; staleAt: number; measuring?: Promise<void> }>();

  private readonly fetched = new LRUCache<string, true>({ ttl: FETCH_MS, ttlAutopurge: true });

  constructor(
    private readonly parts: Pick<SyncParts, "db" | "objects" | "layers" | "blockExports"> & {
      storeSync(): { listing: Listing; lookUps: LookUps };
    },
  ) {}

  /** A recent figure for one project. It never fails. */
  async of(project: string): Promise<Total> {
    const known = this.totals.getOrInsert(project, { total: { catalog: 0, sandboxes: 0 }, staleAt: 0 });
    const measure = async (): Promise<void> => {
      const [began, total] = [Date.now(), { catalog: 0, sandboxes: 0 }];
      try {
        for await (const { sandboxId, bytes } of this.charges(project, !this.fetched.has(project)))
          total[sandboxId ? "sandboxes" : "catalog"] += bytes;
        known.total = total;
      } finally {
        known.staleAt = Date.now() + Math.max(FRESH_MS, REST * (Date.now() - began));
        known.measuring = undefined;
      }
    };
    if (known.measuring || Date.now() < known.staleAt) return known.total;
    known.measuring = measure();
    await withDeadline(known.measuring, PATIENCE_MS, "Measuring").catch(() => undefined);
    return known.total;
  }

  /** Of one project, or of everything. Each project pays for a layer once, and never for one of the operator's templates. */
  async *charges(project?: string, fetch = true): AsyncGenerator<Charge> {
    const { listing, lookUps } = this.parts.storeSync();
    if (fetch && project) this.fetched.set(project, true);
    if (fetch) await listing.fetchAll(project);
    const charged = new Set<string>();
    const limit = new Semaphore(AT_ONCE);
    const charge = async ({ layers, origins: _, ...user }: User): Promise<Charge> => {
      const due = [...new Set(layers)].filter((id) => !charged.has(`${user.project} ${id}`));
      for (const id of due) charged.add(`${user.project} ${id}`);
      const own = due.filter((id) => !isForeign(id) && !(user.project && this.isOperators(id)));
      const sizes = await Promise.all(own.map((id) => limit.run(() => this.sizeOf(id))));
      return { ...user, bytes: sizes.reduce((sum, size) => sum + size, 0) };
    };
    const exports = await this.parts.blockExports.list();
    for (const batches of [this.catalog(project), this.sandboxes(project, exports)]) {
      for (const users of batches) {
        // A template that this host does not hold may be the operator's.
        const origins = new Set(users.flatMap((user) => (user.project ? user.origins : [])));
        await Promise.all([...origins].map((id) => id && lookUps.lookUp(id, { trustAbsence: true })));
        yield* await Promise.all(users.map(charge));
        await setImmediate();
      }
    }
  }

  /** Of all layers of a template's tags, and of those that no other template which this host holds has too. */
  async ofTemplate(templateId: string): Promise<{ bytes: number; ownBytes: number }> {
    const { orm } = this.parts.db;
    const users = (which: SQL | undefined) =>
      orm
        .selectDistinct({ id: snapshotLayers.layerId })
        .from(snapshotLayers)
        .innerJoin(tags, eq(tags.snapshotId, snapshotLayers.snapshotId))
        .where(which);
    const isShared = (id: string): unknown =>
      users(and(eq(snapshotLayers.layerId, id), ne(tags.templateId, templateId)))
        .limit(1)
        .get();
    const total = { bytes: 0, ownBytes: 0 };
    const add = async ({ id }: { id: string }): Promise<void> => {
      const size = isForeign(id) ? 0 : await this.measuring.run(() => this.sizeOf(id));
      total.bytes += size;
      if (!isShared(id)) total.ownBytes += size;
    };
    await Promise.all(users(eq(tags.templateId, templateId)).all().map(add));
    return total;
  }

  /** Oldest first within each kind, and what is built on before what builds on it. */
  private *catalog(project: string | undefined): Generator<User[]> {
    const { orm } = this.parts.db;
    for (const kind of ["template", "variant", "volume", "snapshot"] as const) {
      let nextToken: string | undefined;
      do {
        const pager = new Pager({ order: "asc", limit: STEP, nextToken }, templates.createdAt, templates.id);
        const wanted = and(eq(templates.kind, kind), project ? eq(templates.project, project) : undefined, pager.after);
        const rows = orm
          .select()
          .from(templates)
          .where(wanted)
          .orderBy(...pager.order)
          .limit(pager.limit)
          .all();
        const page = pager.page(rows, ({ createdAt, id }) => [createdAt, id]);
        const listed = orm
          .select({ id: tags.templateId, manifest: snapshots.manifest })
          .from(tags)
          .innerJoin(snapshots, eq(snapshots.id, tags.snapshotId))
          .where(
            inArray(
              tags.templateId,
              page.items.map(({ id }) => id),
            ),
          );
        const byTemplate = Map.groupBy(listed.all(), ({ id }) => id);
        yield page.items.map((row) => ({
          project: row.project ?? undefined,
          key: row.key ?? undefined,
          layers: byTemplate.get(row.id)?.flatMap(({ manifest }) => layersOf(manifest)) ?? [],
          origins: byTemplate.get(row.id)?.flatMap(({ manifest }) => originsOf(manifest)) ?? [],
        }));
        nextToken = page.nextToken;
      } while (nextToken);
    }
  }

  private *sandboxes(project: string | undefined, exports: Map<string, string[]>): Generator<User[]> {
    const { orm } = this.parts.db;
    const { id, snapshotId, templateId, run, settings } = sandboxes;
    const position = sql<number>`${sandboxes}.rowid`;
    const owner = {
      project: sql<string | null>`${settings} ->> 'project'`,
      key: sql<string | null>`${settings} ->> 'key'`,
    };
    const capturedLayers = (row: { id: string; snapshotId: string }): string[] => {
      const steps = orm
        .select({ id: stepCaptures.snapshotId })
        .from(stepCaptures)
        .where(eq(stepCaptures.sandboxId, row.id));
      const own = or(eq(snapshotLayers.snapshotId, row.snapshotId), inArray(snapshotLayers.snapshotId, steps));
      return orm
        .selectDistinct({ id: snapshotLayers.layerId })
        .from(snapshotLayers)
        .where(own)
        .all()
        .map((layer) => layer.id);
    };
    for (let after: number | undefined = 0; after !== undefined; ) {
      const rest = orm
        .select({ position, id, snapshotId, templateId, run, ...owner })
        .from(sandboxes)
        .where(gt(position, after));
      const rows: ReturnType<typeof rest.all> = rest.orderBy(position).limit(STEP).all();
      after = rows.at(-1)?.position;
      yield rows
        .filter((row) => !project || row.project === project)
        .map((row) => {
          const disks = row.run ? [row.run.disk, ...row.run.drives.map(({ disk }) => disk)] : [];
          const layers = [...capturedLayers(row), ...disks.flatMap((disk) => exports.get(disk) ?? [])];
          const payer = { project: row.project ?? undefined, key: row.key ?? undefined };
          return { ...payer, sandboxId: row.id, layers, origins: [row.templateId] };
        });
    }
  }

  private isOperators(layerId: string): boolean {
    const known = this.operators.get(layerId);
    if (known !== undefined) return known;
    const user = this.parts.db.orm
      .select({ id: templates.id })
      .from(snapshotLayers)
      .crossJoin(tags)
      .crossJoin(templates)
      .where(
        and(
          eq(snapshotLayers.layerId, layerId),
          eq(tags.snapshotId, snapshotLayers.snapshotId),
          eq(templates.id, tags.templateId),
          isNull(templates.project),
        ),
      )
      .limit(1)
      .get();
    this.operators.set(layerId, user !== undefined);
    return user !== undefined;
  }

  /** As it is on the local disk, or once it is in the store, as compressed there. */
  private async sizeOf(id: string): Promise<number> {
    const { layers, objects } = this.parts;
    const known = this.sizes.get(id);
    if (known !== undefined) return known;
    const local = await stat(layers.folder.path(id)).catch(() => undefined);
    if (local) return local.blocks * 512;
    const size = (await objects.store.stat(layerKey(id)).catch(() => undefined))?.size;
    if (size !== undefined) this.sizes.set(id, size);
    return size ?? 0;
  }
}
