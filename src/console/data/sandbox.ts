import { type UseQueryResult, useQuery } from "@tanstack/react-query";
import type { Answer } from "../../../cli/client/routes.ts";
import { AenvError, kindOf } from "../../base/errors.ts";
import { api } from "./api.ts";
import { fleet } from "./fleet.ts";
import { endedRow, liveRow, type Row } from "./rows.ts";

export type Detail = Answer<"get", "/sandboxes/:id">;

export interface Sandbox extends Row {
  /** Missing once it has ended. */
  detail?: Detail;
}

async function read(id: string): Promise<Sandbox> {
  try {
    const detail = await api.get("/sandboxes/:id", { params: { id } });
    return { ...liveRow(detail), detail };
  } catch (error) {
    if (kindOf(error) !== "not_found") throw error;
  }
  const [past] = await api.get("/history", { query: { sandboxIDs: id.slice(0, 100) } });
  const known = past ? endedRow(past) : fleet.get().byId.get(id);
  if (known) return { ...known, state: "ended" };
  throw new AenvError("not_found", "There is no such sandbox, or it has ended and its history is gone.");
}

export function useSandbox(id: string): UseQueryResult<Sandbox> {
  return useQuery({ queryKey: ["sandbox", id], queryFn: () => read(id) });
}
