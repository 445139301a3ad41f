import { and, desc, eq, inArray, isNull, or, type SQL, sql } from "drizzle-orm";
import { AenvError } from "../../base/errors.ts";
import { derivedId, isId, randomId } from "../../base/ids.ts";
import type { Database } from "../../db/database.ts";
import type { Manifest } from "../../db/manifest.ts";
import { type Page, type PageRequest, Pager } from "../../db/page.ts";
import { startsWith } from "../../db/prefix.ts";
import { canSee, type Owner, qualify } from "../../db/project.ts";
import { tags, templates } from "../../db/schema.ts";
import { DEFAULT_TAG, isCatalogName, splitName } from "./names.ts";
import type { Snapshots } from "./snapshots.ts";
import { VariantTags } from "./variant-tags.ts";

/** A template, or the holder of a build's variants. */
export type TemplateRow = typeof templates.$inferSelect;
export type Template = TemplateRow & { kind: Exclude<TemplateRow["kind"], "variant"> };
export type Tag = typeof tags.$inferSelect;

/** A template with one of its tags. */
export interface Tagged {
  template: Template;
  tag: Tag;
}

export interface Publication {
  kind: Template["kind"];
  /** Qualified. A snapshot may have none. */
  name?: string;
  owner?: Owner;
  tags: string[];
  snapshotId: string;
  sandboxId?: string;
}

export interface TemplateFilter {
  sandboxId?: string;
  id?: string;
  /** Only those without a name. */
  idPrefix?: string;
  /** Its own, and those that are shared. */
  project?: string;
}

export const BASE_TEMPLATE = "base";

/** Each host makes the built-in template for its own version and VMM. One that was built from it is the user's own. */
export function isBuiltIn({ name }: Pick<Template, "name">, manifest: Manifest): boolean {
  return (
    name === BASE_TEMPLATE &&
    manifest.image?.reference === "builtin" &&
    !("fromTemplate" in manifest && manifest.fromTemplate)
  );
}

/** A name gives the same ID on every host, and before its first build is ready. */
export function templateIdOf(name: string): string {
  return derivedId(`template ${name}`);
}

/** The IDs that a template which is known by this name or ID may have. */
export function idsOf(name: string): string[] {
  return isCatalogName(name) ? [templateIdOf(name), ...(isId(name) ? [name] : [])] : [];
}

export function isTemplate(row: TemplateRow): row is Template {
  return row.kind !== "variant";
}

/** Whether every project may start it. */
function isShared(template: Template): boolean {
  return !template.project && template.kind !== "volume" && (template.public || template.name === BASE_TEMPLATE);
}

/**
 * The names and tags under which snapshots are kept, as far as this host holds them: `LookUps` and `Listing` fetch them
 * from the store. Changes are durable after `Database.sync`.
 */
export class Templates {
  readonly variants: VariantTags;
  private readonly byIdOrName: { all(values: { name: string }): TemplateRow[] };
  private readonly tagsOf: { all(values: { id: string }): Tag[] };

  constructor(
    private readonly db: Database,
    private readonly snapshots: Snapshots,
  ) {
    this.variants = new VariantTags(db, snapshots);
    const name = sql.placeholder("name");
    const named = or(eq(templates.id, name), eq(templates.name, name));
    this.byIdOrName = db.orm.select().from(templates).where(named).prepare();
    const owned = eq(tags.templateId, sql.placeholder("id"));
    this.tagsOf = db.orm.select().from(tags).where(owned).orderBy(desc(tags.createdAt)).prepare();
  }

  /** By ID or name; a tag is ignored. */
  find(reference: string): Template | undefined {
    const { name } = splitName(reference);
    const found = this.byIdOrName.all({ name }).filter(isTemplate);
    return found.find(({ id }) => id === name) ?? found[0];
  }

  /**
   * Turns a caller's reference into one that the other methods take. A project means its own template of that name, or
   * else a shared one. For anything that it may not see, the result names nothing.
   */
  locate(reference: string, project: string | undefined): string {
    if (!project) return reference;
    const { name, tag } = splitName(reference);
    const own = qualify(project, name);
    const found = this.find(own) ?? this.find(name);
    const visible = found && (canSee(project, found.project) || isShared(found));
    return (visible ? (found.name ?? found.id) : own) + (tag === undefined ? "" : `:${tag}`);
  }

  /** As `locate`, for a template that the caller is about to change. */
  locateOwn(reference: string, project: string | undefined): string {
    const located = this.locate(reference, project);
    const found = this.find(located);
    if (!found || canSee(project, found.project)) return located;
    throw new AenvError(
      "forbidden",
      `The template '${found.name ?? found.id}' is shared. Only the operator may change it`,
    );
  }

  row(id: string): TemplateRow | undefined {
    return this.byIdOrName.all({ name: id }).find((row) => row.id === id);
  }

  get(reference: string): Template {
    const template = this.find(reference);
    if (template) return template;
    const next = "See `aenv template list`, or make it with `aenv pull IMAGE --name NAME`";
    throw new AenvError("not_found", `The template '${reference.slice(0, 300)}' was not found. ${next}`);
  }

  /** Newest first. */
  tags(templateId: string): Tag[] {
    return this.tagsOf.all({ id: templateId });
  }

  /** What `id`, `name`, `name:tag` or `name:buildID` starts. */
  resolve(reference: string): Tagged {
    const template = this.get(reference);
    const wanted = splitName(reference).tag ?? DEFAULT_TAG;
    const all = this.tags(template.id);
    const tag =
      all.find((candidate) => candidate.tag === wanted) ?? all.find(({ snapshotId }) => snapshotId === wanted);
    if (tag) return { template, tag };
    const known = all.slice(0, 10).map((candidate) => candidate.tag);
    const name = template.name ?? template.id;
    throw new AenvError("not_found", `The tag '${wanted}' of '${name}' was not found. It has: ${known.join(", ")}`);
  }

  /** With the tag that best stands for it: the default one, else the newest. */
  describe(template: Template): Tagged {
    const all = this.tags(template.id);
    return { template, tag: all.find(({ tag }) => tag === DEFAULT_TAG) ?? (all[0] as Tag) };
  }

  /** Throws unless `name` is free, or belongs to something of this kind, which `publish` would replace. */
  checkAvailable(name: string, kind: Template["kind"]): void {
    const existing = this.find(name);
    if (!existing || (existing.kind === kind && existing.name === name)) return;
    throw new AenvError("conflict", `'${name}' is a ${existing.kind} already. Choose another name, or delete it`);
  }

  /** Points tags at a snapshot. Sandboxes of what they pointed at before carry on. */
  publish({ kind, name, owner: { project, key } = {}, tags: names, snapshotId, sandboxId }: Publication): Template {
    if (name) this.checkAvailable(name, kind);
    const id = name ? templateIdOf(name) : randomId();
    const now = Date.now();
    return this.db.transaction(() => {
      const template = this.db.orm
        .insert(templates)
        .values({ id, kind, name, project, key, sandboxId, createdAt: now, updatedAt: now })
        .onConflictDoUpdate({ target: templates.id, set: { sandboxId, key, updatedAt: now } })
        .returning()
        .get();
      this.assign(id, names, snapshotId);
      return { ...template, kind };
    });
  }

  assign(templateId: string, names: string[], snapshotId: string): void {
    this.releaseLater(templateId);
    const target = { snapshotId, createdAt: Date.now() };
    this.db.orm
      .insert(tags)
      .values(names.map((tag) => ({ templateId, tag, ...target })))
      .onConflictDoUpdate({ target: [tags.templateId, tags.tag], set: target })
      .run();
  }

  /** Gives more tags to the build that `reference` names. */
  async retag(reference: string, names: string[]): Promise<Tag> {
    const { template, tag } = this.resolve(reference);
    this.assign(template.id, names, tag.snapshotId);
    await this.db.sync();
    return tag;
  }

  /** A template goes with its last tag. */
  async untag(template: Template, names: string[]): Promise<void> {
    if (this.tags(template.id).every(({ tag }) => names.includes(tag))) return this.delete(template);
    this.releaseLater(template.id);
    this.db.orm
      .delete(tags)
      .where(and(eq(tags.templateId, template.id), inArray(tags.tag, names)))
      .run();
    await this.db.sync();
  }

  async setPublic(template: Template, isPublic: boolean): Promise<void> {
    this.db.orm.update(templates).set({ public: isPublic }).where(eq(templates.id, template.id)).run();
    await this.db.sync();
  }

  async delete(template: Template): Promise<void> {
    this.releaseLater(template.id);
    this.db.orm.delete(templates).where(eq(templates.id, template.id)).run();
    await this.db.sync();
  }

  /** Newest first. */
  all(kind: Template["kind"], project?: string): Tagged[] {
    const rows = this.db.orm
      .select()
      .from(templates)
      .where(and(eq(templates.kind, kind), project ? eq(templates.project, project) : undefined))
      .orderBy(desc(templates.createdAt));
    return rows.all().map((row) => this.describe({ ...row, kind }));
  }

  /** Of those that this host holds. */
  list(kind: Template["kind"], filter: TemplateFilter, request: PageRequest): Page<Tagged> {
    const pager = new Pager(request, templates.createdAt, templates.id);
    const matching = and(
      eq(templates.kind, kind),
      filter.sandboxId ? eq(templates.sandboxId, filter.sandboxId) : undefined,
      filter.id ? eq(templates.id, filter.id) : undefined,
      filter.idPrefix ? and(startsWith(templates.id, filter.idPrefix), isNull(templates.name)) : undefined,
      pager.after,
    );
    const first = (which?: SQL): TemplateRow[] =>
      this.db.orm
        .select()
        .from(templates)
        .where(and(matching, which))
        .orderBy(...pager.order)
        .limit(pager.limit)
        .all();
    // Each of these has an index, so that a small project's list does not read a large catalog.
    const visible = (project: string): (SQL | undefined)[] => [
      eq(templates.project, project),
      and(sql`${templates.public} = 1`, isNull(templates.project)),
      eq(templates.name, BASE_TEMPLATE),
    ];
    const ids = filter.project && visible(filter.project).flatMap((which) => first(which).map(({ id }) => id));
    const rows = first(ids ? inArray(templates.id, ids) : undefined);
    const { items, nextToken } = pager.page(rows, (row) => [row.createdAt, row.id]);
    return { items: items.map((row) => this.describe({ ...row, kind })), nextToken };
  }

  /** Once the caller's transaction has ended, drops the snapshots that this template no longer points at, and their variants. */
  private releaseLater(templateId: string): void {
    const before = this.tags(templateId).map(({ snapshotId }) => snapshotId);
    queueMicrotask(() => {
      this.variants.prune(before);
      this.snapshots.collect(before);
    });
  }
}
