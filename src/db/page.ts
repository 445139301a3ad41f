import { asc, desc, type SQL, sql } from "drizzle-orm";
import type { SQLiteColumn } from "drizzle-orm/sqlite-core";
import { AenvError } from "../base/errors.ts";

export interface PageRequest {
  limit?: number;
  nextToken?: string;
  order?: "asc" | "desc";
}

export interface Page<Item> {
  items: Item[];
  nextToken?: string;
}

export const MAX_PAGE = 100;

/** For the page after the row with this time and ID. */
export function pageToken(time: number, id: string): string {
  return Buffer.from(`${time} ${id}`).toString("base64url");
}

export function parsePageToken(token: string | undefined): { time: number; id: string } | undefined {
  if (!token) return undefined;
  const [, time, id] = /^(\d+) (.+)$/.exec(Buffer.from(token, "base64url").toString()) ?? [];
  if (!id) throw new AenvError("invalid", "nextToken is not one that this server gave out");
  return { time: Number(time), id };
}

/** Reads each page only when it is asked for. */
export function* everyPage<Item>(read: (request: PageRequest) => Page<Item>): Generator<Item[]> {
  let nextToken: string | undefined;
  do {
    const page = read({ nextToken });
    yield page.items;
    nextToken = page.nextToken;
  } while (nextToken);
}

/** Pages through rows by a time and an ID, newest first, so that rows that come and go shift no page. */
export class Pager {
  readonly after: SQL | undefined;
  readonly order: SQL[];
  private readonly size: number;

  constructor(request: PageRequest, time: SQLiteColumn, id: SQLiteColumn) {
    const ascending = request.order === "asc";
    this.size = request.limit ?? MAX_PAGE;
    this.order = [time, id].map(ascending ? asc : desc);
    const last = parsePageToken(request.nextToken);
    this.after = last && sql`(${time}, ${id}) ${sql.raw(ascending ? ">" : "<")} (${last.time}, ${last.id})`;
  }

  /** One more than a page, which tells whether another follows. */
  get limit(): number {
    return this.size + 1;
  }

  page<Row>(rows: Row[], keyOf: (row: Row) => [time: number, id: string]): Page<Row> {
    const items = rows.slice(0, this.size);
    const last = rows.length > this.size ? items.at(-1) : undefined;
    return { items, nextToken: last && pageToken(...keyOf(last)) };
  }
}
