import { and, eq, gt, inArray, isNotNull, sql } from "drizzle-orm";
import type { Database } from "../db/database.ts";
import type { Cursor } from "../db/history.ts";
import { Pager } from "../db/page.ts";
import { hasPairs } from "../db/pairs.ts";
import { placeholders } from "../db/prepare.ts";
import type { Owner } from "../db/project.ts";
import type { Parent } from "../db/sandbox.ts";
import { type Profile, profiles, type SandboxRecord } from "../db/schema.ts";

const STEP = 200;

type Subject = Pick<SandboxRecord, "id" | "templateId" | "startedAt" | "settings"> & {
  alias?: string | null;
  parent?: Parent | null;
};

export interface ProfileFilter extends Owner {
  metadata?: Record<string, string>;
  ids?: string[];
}

/** Who each sandbox belongs to, and what it was for. A profile outlives its sandbox. */
export class Profiles {
  private readonly byId: { get(values: { id: string }): Profile | undefined };
  private readonly insert: { run(values: Omit<Profile, "cursor"> & { cursor: string | null }): unknown };

  constructor(private readonly db: Database) {
    const { orm } = db;
    this.byId = orm
      .select()
      .from(profiles)
      .where(eq(profiles.id, sql.placeholder("id")))
      .prepare();
    this.insert = orm
      .insert(profiles)
      // The column's own encoding would store no cursor as the text "null".
      .values({ ...placeholders(profiles), cursor: sql`${sql.placeholder("cursor")}` })
      .onConflictDoUpdate({ target: profiles.id, set: { endedAt: null, elsewhere: false } })
      .prepare();
  }

  find(id: string): Profile | undefined {
    return this.byId.get({ id });
  }

  /** For a sandbox that is here now. One that has been here before keeps its history. */
  open(
    { id, templateId, alias = null, parent, startedAt, settings }: Subject,
    cursor: Cursor | undefined,
    parentId: string | null = null,
    step?: number,
  ): void {
    const { project = null, key = null, metadata } = settings;
    const history = {
      cursor: cursor ? JSON.stringify(cursor) : null,
      parentId,
      parentSeq: cursor?.seq ?? 0,
      storedSeq: 0,
    };
    const life = { createdAt: startedAt, endedAt: null, elsewhere: false };
    this.insert.run({
      id,
      project,
      key,
      templateId,
      alias,
      origin: { ...parent, step },
      metadata,
      ...life,
      ...history,
    });
  }

  update(id: string, change: Partial<Profile>): void {
    this.db.orm.update(profiles).set(change).where(eq(profiles.id, id)).run();
  }

  /** By ID. Each step looks at a bounded number, and gives those that match. Let the event loop turn between steps. */
  *scan({ project, key, metadata, ids: only }: ProfileFilter, afterId = ""): Generator<Profile[]> {
    const { orm } = this.db;
    const own = and(project ? eq(profiles.project, project) : undefined, only && inArray(profiles.id, only));
    const matching = and(
      key ? eq(profiles.key, key) : undefined,
      metadata && hasPairs(sql`json_each(${profiles.metadata})`, metadata),
    );
    for (let after: string | undefined = afterId; after !== undefined; ) {
      const rest = and(own, gt(profiles.id, after));
      const ids = orm.select({ id: profiles.id }).from(profiles).where(rest).orderBy(profiles.id);
      const last: string | undefined = ids.limit(1).offset(STEP).get()?.id;
      const step = and(rest, last ? sql`${profiles.id} <= ${last}` : undefined, matching);
      yield orm.select().from(profiles).where(step).orderBy(profiles.id).all();
      after = last;
    }
  }

  /** As `scan`, for those that have ended and have a history, the last to end first. */
  *scanEnded({ project, metadata }: ProfileFilter, nextToken?: string): Generator<Profile[]> {
    const matching = and(
      project ? eq(profiles.project, project) : undefined,
      metadata && hasPairs(sql`json_each(${profiles.metadata})`, metadata),
    );
    let token = nextToken;
    do {
      const pager = new Pager({ limit: STEP, nextToken: token }, profiles.endedAt, profiles.id);
      const rows = this.db.orm
        .select({ profile: profiles, matches: matching ?? sql`1` })
        .from(profiles)
        .where(and(isNotNull(profiles.cursor), isNotNull(profiles.endedAt), pager.after))
        .orderBy(...pager.order);
      const page = pager.page(rows.limit(pager.limit).all(), ({ profile }) => [profile.endedAt ?? 0, profile.id]);
      yield page.items.filter(({ matches }) => matches).map(({ profile }) => profile);
      token = page.nextToken;
    } while (token);
  }
}
