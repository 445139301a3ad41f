/** A sandbox's history, read once and then followed at its end. */
import { useEffect, useState } from "react";
import { kindOf, messageOf } from "../../base/errors.ts";
import type { HistoryEntry } from "../../http/api/schemas/history.ts";
import { api } from "./api.ts";

const PAGE = 1000;
const FOLLOW_MS = 1500;
/** How many of the latest commands that still run are read again. */
const FOLLOWED = 4;

export interface History {
  entries: HistoryEntry[];
  loading: boolean;
  problem?: string;
}

const isOpen = ({ type, endedAt }: HistoryEntry): boolean => type === "command" && !endedAt;

/** Changes `entries` in place, and yields whenever it has. */
async function* catchUp(id: string, entries: HistoryEntry[]): AsyncGenerator<void> {
  const after = (index: number): string => `${entries[index]?.seq ?? 0}`;
  const open = entries.flatMap((entry, index) => (isOpen(entry) ? [index] : [])).slice(-FOLLOWED);
  for (const index of open) {
    const query = { limit: 1, nextToken: `${(entries[index]?.seq ?? 1) - 1}` };
    const [entry] = await api.get("/sandboxes/:id/history", { params: { id }, query });
    if (entry?.type !== "command") continue;
    entries[index] = entry;
    yield;
  }
  const query = { limit: PAGE, nextToken: after(entries.length - 1) };
  for await (const { items } of api.pages("/sandboxes/:id/history", { params: { id }, query })) {
    entries.push(...items);
    if (items.length > 0) yield;
  }
}

/** A caller whose `id` changes must be mounted anew. */
export function useHistory(id: string, hasEnded: boolean): History {
  const [history, setHistory] = useState<History>({ entries: [], loading: true });
  // biome-ignore lint/correctness/useExhaustiveDependencies: it goes on from the entries that it has.
  useEffect(() => {
    const entries = [...history.entries];
    let [stopped, timer]: [boolean, ReturnType<typeof setTimeout>?] = [false];
    const follow = async (): Promise<void> => {
      let [problem, again]: [string | undefined, boolean] = [undefined, !hasEnded];
      try {
        for await (const _ of document.hidden && entries.length > 0 ? [] : catchUp(id, entries)) {
          if (stopped) return;
          setHistory(({ loading }) => ({ entries: [...entries], loading }));
        }
      } catch (error) {
        [problem, again] = [messageOf(error), !["conflict", "not_found"].includes(kindOf(error))];
      }
      if (stopped) return;
      setHistory((before) =>
        before.loading || before.problem !== problem ? { ...before, loading: false, problem } : before,
      );
      if (again) timer = setTimeout(follow, FOLLOW_MS);
    };
    void follow();
    return () => {
      stopped = true;
      clearTimeout(timer);
    };
  }, [id, hasEnded]);
  return history;
}
