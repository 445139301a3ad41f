import { useQuery } from "@tanstack/react-query";
import type { ReactNode } from "react";
import { api } from "../../data/api.ts";
import { Loaded, Search } from "../../ui/layout.tsx";
import { LogLines } from "../../ui/log-lines.tsx";
import { useParam } from "../../ui/url.ts";

export function Log({ id, hasEnded }: { id: string; hasEnded: boolean }): ReactNode {
  const [search, setSearch] = useParam("q");
  const query = useQuery({
    queryKey: ["log", id],
    queryFn: () => api.get("/v2/sandboxes/:id/logs", { params: { id }, query: { direction: "backward" } }),
    refetchInterval: !hasEnded && 3000,
  });
  return (
    <>
      <div className="toolbar">
        <Search label="Search the log" value={search} onChange={setSearch} />
      </div>
      <Loaded query={query} what="Reading the log">
        {({ logs }) => (
          <LogLines
            lines={logs.filter(({ message }) => message.toLowerCase().includes(search.toLowerCase())).reverse()}
          />
        )}
      </Loaded>
    </>
  );
}
