import { allFinished, SingleFlight, withDeadline } from "../../base/async.ts";
import { isOutage, messageOf } from "../../base/errors.ts";
import { isId } from "../../base/ids.ts";
import { MAX_PAGE, type Page, type PageRequest, parsePageToken } from "../../db/page.ts";
import type { Tagged, Template, TemplateFilter } from "../catalog/templates.ts";
import { type Evictor, MAX_HELD } from "./evict.ts";
import type { Indexer } from "./indexer.ts";
import { type IndexEntry, indexKeysOf, ListIndex, Scope } from "./list-index.ts";
import { inBatches, Prefix, parseTagKey } from "./objects.ts";
import type { SyncParts } from "./parts.ts";
import type { Puller } from "./pull.ts";

/** How long a page waits for the store. */
const PATIENCE_MS = 10_000;
/** How many IDs with one beginning are looked at. */
const MAX_PREFIXED = 1000;
const KINDS = ["template", "volume", "snapshot"] as const;

/** What one page needs. */
interface Span {
  count: number;
  /** The time of the last item before it. */
  from?: number;
  /** The IDs that must not be evicted before it is read. */
  kept: Set<string>;
}

export interface ListedPage extends Page<Tagged> {
  /** False if the store may have more that belong on it. */
  complete: boolean;
}

/** Lists what the store has. It fetches a page's templates, and then has this host's own catalog answer. */
export class Listing {
  private readonly index: ListIndex;
  private readonly wholes = new SingleFlight<boolean>();

  constructor(
    private readonly parts: Pick<SyncParts, "objects" | "templates" | "syncState" | "meteredProjects" | "log">,
    private readonly helpers: { puller: Puller; indexer: Indexer; evictor: Evictor; isChecked(): boolean },
  ) {
    this.index = new ListIndex(parts.objects);
  }

  async page(kind: Template["kind"], filter: TemplateFilter, request: PageRequest): Promise<ListedPage> {
    const from = parsePageToken(request.nextToken)?.time;
    this.helpers.evictor.evict();
    using kept = this.helpers.evictor.keep();
    const fetching = this.fetch(kind, filter, { count: (request.limit ?? MAX_PAGE) + 1, from, kept });
    const complete = await withDeadline(fetching, 2 * PATIENCE_MS, "The store").catch(() => false);
    return { ...this.parts.templates.list(kind, filter, request), complete };
  }

  /** Each page is read only when it is asked for. */
  async *pages(kind: Template["kind"], filter: TemplateFilter): AsyncGenerator<ListedPage> {
    let nextToken: string | undefined;
    do {
      const page = await this.page(kind, filter, { nextToken });
      yield page;
      nextToken = page.nextToken;
    } while (nextToken);
  }

  /** For what looks at a whole catalog, or a project's: fetches it, unless it is more than a host holds, or out of reach. */
  fetchAll(project?: string): Promise<boolean> {
    const fetching = this.wholes.run(project ?? "", () => this.fetchWhole(project));
    return withDeadline(fetching, 2 * PATIENCE_MS, "The store").catch(() => false);
  }

  private async fetchWhole(project: string | undefined): Promise<boolean> {
    if (!this.helpers.isChecked()) return false;
    const scope = project ? Scope.project(project) : Scope.all;
    const indexed = await this.awaitIndex();
    const most = project && this.parts.meteredProjects().includes(project) ? Number.POSITIVE_INFINITY : MAX_HELD;
    const entries: IndexEntry[] = [];
    for (const kind of KINDS)
      for await (const entry of this.index.entries(kind, scope)) if (entries.push(entry) > most) return false;
    for await (const batch of inBatches(entries)) await this.fetchEntries(batch);
    return indexed;
  }

  private async fetch(kind: Template["kind"], filter: TemplateFilter, span: Span): Promise<boolean> {
    const { id, idPrefix, sandboxId, project } = filter;
    if (id || (sandboxId && !isId(sandboxId))) return true;
    if (!this.helpers.isChecked()) return false;
    if (idPrefix) return this.fetchPrefixed(idPrefix, span.kept);
    const visible = project ? [Scope.project(project), Scope.public] : [Scope.all];
    const indexed = await this.awaitIndex();
    const scopes = sandboxId ? [Scope.sandbox(sandboxId)] : visible;
    await allFinished(scopes.map((scope) => this.fetchFirst(this.index.entries(kind, scope, span.from), span)));
    return indexed;
  }

  /** A host that was upgraded still holds all that is not indexed yet. */
  private async awaitIndex(): Promise<boolean> {
    const { indexer } = this.helpers;
    if (indexer.isComplete) return true;
    return withDeadline(indexer.catchUp(), PATIENCE_MS, "Indexing").then(
      () => true,
      () => this.parts.syncState.feedsSince > 0,
    );
  }

  /** Those of one time are in another order here than in a list, so it takes all of the first's and the last's. */
  private async fetchFirst(entries: AsyncGenerator<IndexEntry>, { count, from, kept }: Span): Promise<void> {
    let [missing, batch]: [number, IndexEntry[]] = [count, []];
    for await (const entry of entries) {
      if (batch.length >= missing && entry.createdAt !== batch.at(-1)?.createdAt) {
        missing -= (await this.fetchEntries(batch)).filter(({ createdAt }) => createdAt !== from).length;
        if (missing <= 0) return;
        batch = [];
      }
      batch.push(entry);
      kept.add(entry.templateId);
    }
    await this.fetchEntries(batch);
  }

  /** Returns those that are right. */
  private async fetchEntries(entries: IndexEntry[]): Promise<IndexEntry[]> {
    const { templates, log } = this.parts;
    const right: IndexEntry[] = [];
    const check = async (entry: IndexEntry): Promise<void> => {
      const { key, templateId } = entry;
      const isRight = (): boolean => [templates.row(templateId) ?? []].flat().flatMap(indexKeysOf).includes(key);
      if (!isRight()) await this.helpers.puller.pullTags(templateId);
      if (isRight()) right.push(entry);
      else await this.index.remove(templateId, [key]);
    };
    const unlessOutage = (error: unknown): void => {
      if (isOutage(error)) throw error;
      log.warn(`A list lacks a template: ${messageOf(error)}`);
    };
    await allFinished(entries.map((entry) => check(entry).catch(unlessOutage)));
    return right;
  }

  private async fetchPrefixed(idPrefix: string, ids: Set<string>): Promise<boolean> {
    const { objects, templates } = this.parts;
    const justBefore = `${idPrefix.slice(0, -1)}${String.fromCharCode(idPrefix.charCodeAt(idPrefix.length - 1) - 1)}~`;
    for await (const { key, name } of /^[a-z0-9]+$/.test(idPrefix) ? objects.list(Prefix.tags, justBefore) : []) {
      if (name < idPrefix) continue;
      if (!name.startsWith(idPrefix)) break;
      if (ids.add(parseTagKey(key).templateId).size > MAX_PREFIXED) return false;
    }
    for await (const batch of inBatches(ids.values().filter((id) => isId(id) && !templates.row(id))))
      await allFinished(batch.map((id) => this.helpers.puller.pullTags(id)));
    return true;
  }
}
