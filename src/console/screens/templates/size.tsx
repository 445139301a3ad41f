import { useQuery } from "@tanstack/react-query";
import type { ReactNode } from "react";
import type { Answer } from "../../../../cli/client/routes.ts";
import { api } from "../../data/api.ts";
import { formatBytes } from "../../ui/format.ts";

type Sizes = Answer<"get", "/storage/sizes">;

const BATCH = 50;
const GATHER_MS = 100;
const FRESH_MS = 30_000;

let gathering: { names: string[]; sizes: Promise<Sizes> } | undefined;

/** The rows that come onto the screen together share a request. */
async function sizeOf(name: string): Promise<Sizes[number] | null> {
  if (!gathering || gathering.names.length >= BATCH) {
    const names: string[] = [];
    const sizes = new Promise((resolve) => setTimeout(resolve, GATHER_MS)).then(() => {
      if (gathering?.names === names) gathering = undefined;
      return api.get("/storage/sizes", { query: { names: names.join() } });
    });
    gathering = { names, sizes };
  }
  gathering.names.push(name);
  return (await gathering.sizes).find((size) => size.name === name) ?? null;
}

export function Size({ of, part }: { of: string; part: "bytes" | "ownBytes" }): ReactNode {
  const { data, isPending } = useQuery({ queryKey: ["size", of], queryFn: () => sizeOf(of), staleTime: FRESH_MS });
  return data ? formatBytes(data[part]) : <span className="muted">{isPending ? "…" : "–"}</span>;
}
