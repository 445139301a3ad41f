import { useQuery } from "@tanstack/react-query";
import type { ReactNode } from "react";
import { api } from "../../data/api.ts";
import type { Detail } from "../../data/sandbox.ts";
import { Chart } from "../../ui/chart.tsx";
import { formatBytes } from "../../ui/format.ts";
import { Loaded } from "../../ui/layout.tsx";

export function Resources({ detail: { sandboxID: id, memoryMB, diskSizeMB } }: { detail: Detail }): ReactNode {
  const query = useQuery({
    queryKey: ["metrics", id],
    queryFn: () => api.get("/sandboxes/:id/metrics", { params: { id } }),
    refetchInterval: 5000,
  });
  return (
    <Loaded query={query} what="Measuring">
      {(samples) => {
        const times = samples.map(({ timestamp }) => Date.parse(timestamp));
        const of = (name: "cpuUsedPct" | "memUsed" | "memCache" | "diskUsed"): number[] =>
          samples.map((sample) => sample[name]);
        return (
          <div className="charts">
            <Chart
              title="CPU"
              times={times}
              series={{ used: of("cpuUsedPct") }}
              top={100}
              show={(share) => `${Math.round(share)}%`}
            />
            <Chart
              title="Memory"
              times={times}
              series={{ used: of("memUsed"), cache: of("memCache") }}
              top={memoryMB * 2 ** 20}
              show={formatBytes}
              binary
            />
            <Chart
              title="Disk"
              times={times}
              series={{ used: of("diskUsed") }}
              top={diskSizeMB * 2 ** 20}
              show={formatBytes}
              binary
            />
          </div>
        );
      }}
    </Loaded>
  );
}
