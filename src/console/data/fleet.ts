/** Every sandbox that the user may see. It is listed once, and events then say which to read again. */
import { useEffect } from "react";
import { messageOf } from "../../base/errors.ts";
import { api } from "./api.ts";
import { endedRow, liveRow, type Row } from "./rows.ts";
import { Store } from "./store.ts";

const BATCH = 100;
const GATHER_MS = 200;
const RETRY_MS = 2000;
const ENDED_STEP = 5000;
const VISIBLE_MS = 3000;

export interface FleetView {
  /** Newest first. */
  rows: Row[];
  byId: ReadonlyMap<string, Row>;
  loading: boolean;
  /** Whether the server has earlier ended ones. */
  moreEnded: boolean;
  problem?: string;
}

const EMPTY: FleetView = { rows: [], byId: new Map(), loading: true, moreEnded: false };

class Fleet extends Store<FleetView> {
  private rows = new Map<string, Row>();
  private readonly due = new Set<string>();
  /** Those that were read singly since the listing began, of which its pages may be out of date. */
  private fresh = new Set<string>();
  private listing = 0;
  private endedLimit = ENDED_STEP;
  private refreshing = false;
  private status: Omit<FleetView, "rows" | "byId"> = EMPTY;
  private publishing: ReturnType<typeof setTimeout> | undefined;

  clear(): void {
    this.listing++;
    this.rows = new Map();
    this.due.clear();
    this.status = EMPTY;
    this.set(EMPTY);
  }

  readonly list = async (): Promise<void> => {
    const [listing, seen] = [++this.listing, new Set<string>()];
    this.fresh = new Set();
    let [unreached, ended]: [string | null, number] = [null, 0];
    const take = (rows: Row[], silent: string | null): boolean => {
      if (listing !== this.listing) return false;
      unreached ??= silent;
      for (const row of rows) if (seen.add(row.id) && !this.fresh.has(row.id)) this.put(row);
      this.publish({ loading: true });
      return true;
    };
    try {
      for await (const page of api.pages("/v2/sandboxes")) if (!take(page.items.map(liveRow), page.unreached)) return;
      for await (const page of api.pages("/history", { query: { state: "ended" } })) {
        if (!take(page.items.map(endedRow), page.unreached)) return;
        ended += page.items.length;
        if (ended >= this.endedLimit) break;
      }
      this.touch(
        [...this.rows.values()].filter((row) => row.state !== "ended" && !seen.has(row.id)).map(({ id }) => id),
      );
      const problem = unreached ? `The list is incomplete, as these nodes do not answer: ${unreached}` : undefined;
      this.publish({ loading: false, moreEnded: ended >= this.endedLimit, problem });
    } catch (error) {
      if (listing === this.listing) this.publish({ loading: false, problem: messageOf(error) });
    }
  };

  readonly listEarlier = (): Promise<void> => {
    this.endedLimit += ENDED_STEP;
    return this.list();
  };

  /** Reads these again soon, many to a request. */
  touch(ids: string[]): void {
    for (const id of ids) this.due.add(id);
    if (!this.refreshing && this.due.size > 0) void this.refreshDue();
  }

  private async refreshDue(): Promise<void> {
    this.refreshing = true;
    for (let restMs = GATHER_MS; this.due.size > 0; ) {
      await new Promise((resolve) => setTimeout(resolve, restMs));
      const ids = [...this.due.values().take(BATCH)];
      const rows = this.rows;
      for (const id of ids) this.due.delete(id);
      const read = await this.refresh(ids).then(
        () => true,
        () => false,
      );
      if (!read && rows === this.rows) this.touch(ids);
      restMs = !read ? RETRY_MS : this.due.size >= BATCH ? 0 : GATHER_MS;
    }
    this.refreshing = false;
  }

  private async refresh(ids: string[]): Promise<void> {
    const [rows, missing] = [this.rows, new Set(ids)];
    const found: Row[] = [];
    let answered = ids.length > 0;
    for await (const page of answered ? api.pages("/v2/sandboxes", { query: { sandboxIDs: ids.join() } }) : []) {
      found.push(...page.items.map(liveRow));
      answered &&= !page.unreached;
    }
    for (const { id } of found) missing.delete(id);
    const past = missing.size > 0 ? await api.get("/history", { query: { sandboxIDs: [...missing].join() } }) : [];
    if (rows !== this.rows) return;
    for (const id of answered ? missing : []) {
      const known = rows.get(id);
      // It kept no history.
      if (known && known.state !== "ended") found.push({ ...known, state: "ended", endedAt: Date.now() });
    }
    for (const row of [...found, ...past.filter(({ endedAt }) => endedAt).map(endedRow)]) {
      if (this.status.loading) this.fresh.add(row.id);
      this.put(row);
    }
    this.publish();
  }

  /** A resume gives a sandbox a new start, which should not move its row. */
  private put(row: Row): void {
    this.rows.set(row.id, {
      ...row,
      startedAt: Math.min(row.startedAt, this.rows.get(row.id)?.startedAt ?? row.startedAt),
    });
  }

  private publish(change: Partial<Fleet["status"]> = {}): void {
    this.status = { ...this.status, ...change };
    // A long list is sorted and drawn less often.
    const delayMs = Math.min(this.rows.size / 20, 500);
    this.publishing ??= setTimeout(() => {
      this.publishing = undefined;
      this.dropEarliest();
      const rows = [...this.rows.values()].sort((a, b) => b.startedAt - a.startedAt || (a.id < b.id ? -1 : 1));
      this.set({ ...this.status, rows, byId: new Map(this.rows) });
    }, delayMs);
  }

  /** A page that stays open for days must not keep every sandbox that it saw end. */
  private dropEarliest(): void {
    const ended = [...this.rows.values()].filter(({ state }) => state === "ended");
    if (ended.length <= 2 * this.endedLimit) return;
    ended.sort((a, b) => (b.endedAt ?? 0) - (a.endedAt ?? 0));
    for (const { id } of ended.slice(this.endedLimit)) this.rows.delete(id);
    this.status = { ...this.status, moreEnded: true };
  }
}

export const fleet: Fleet = new Fleet(EMPTY);

/** No event tells of a command, so the running sandboxes on the screen are read now and then, all in one request. */
export function useProgressOf(visible: { current: (Row | undefined)[] }): void {
  useEffect(() => {
    const look = (): void =>
      fleet.touch(visible.current.flatMap((row) => (row?.state === "running" && !document.hidden ? [row.id] : [])));
    const timer = setInterval(look, VISIBLE_MS);
    return () => clearInterval(timer);
  }, [visible]);
}
