import { QueryClient, type UseQueryResult, useQuery } from "@tanstack/react-query";
import type { Answer } from "../../../cli/client/routes.ts";
import { kindOf } from "../../base/errors.ts";
import { api } from "./api.ts";

export const queries: QueryClient = new QueryClient({
  defaultOptions: {
    queries: { networkMode: "always", retry: (count, error) => count < 2 && kindOf(error) === "unreachable" },
  },
});

export type Identity = Answer<"get", "/sessions/current">;
export type Snapshot = Answer<"get", "/snapshots">[number];

/** The newest of a long list, and whether it has more. */
export interface Newest<Item> {
  items: Item[];
  more: boolean;
  /** What did not answer. */
  unreached?: string;
}

export async function newest<Item>(
  pages: AsyncIterable<{ items: Item[]; unreached: string | null }>,
  count: number,
): Promise<Newest<Item>> {
  const found: Newest<Item> = { items: [], more: false };
  for await (const { items, unreached } of pages) {
    found.unreached ??= unreached ?? undefined;
    if (found.items.push(...items) > count) return { ...found, items: found.items.slice(0, count), more: true };
  }
  return found;
}

export function useIdentity(): UseQueryResult<Identity> {
  return useQuery({ queryKey: ["identity"], queryFn: () => api.get("/sessions/current"), staleTime: 60_000 });
}

export function useSnapshots(count: number): UseQueryResult<Newest<Snapshot>> {
  return useQuery({
    queryKey: ["snapshots", count],
    queryFn: () => newest(api.pages("/snapshots"), count),
    placeholderData: (before) => before,
  });
}

export function reload(...names: string[]): Promise<unknown> {
  return Promise.all(names.map((name) => queries.invalidateQueries({ queryKey: [name] })));
}
