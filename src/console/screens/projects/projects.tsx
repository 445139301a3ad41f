import { useQuery } from "@tanstack/react-query";
import { Plus } from "lucide-react";
import type { ReactNode } from "react";
import type { UsageTotals } from "../../../http/api/schemas/projects.ts";
import { api } from "../../data/api.ts";
import { useIdentity } from "../../data/queries.ts";
import { Chart } from "../../ui/chart.tsx";
import { Button, Loaded, Page, Section, Select } from "../../ui/layout.tsx";
import { useParam } from "../../ui/url.ts";
import { Keys } from "./keys.tsx";
import { askForLimits, Quotas, useProjects } from "./quotas.tsx";

const HOUR_MS = 3_600_000;
const SPANS: [string, string][] = [
  ["24", "Last day"],
  ["168", "Last week"],
  ["720", "Last 30 days"],
];

const show = (amount: number): string => amount.toLocaleString("en", { maximumFractionDigits: amount < 10 ? 2 : 0 });

/** Each hour's average, so that it can be held against a quota. */
function Usage(): ReactNode {
  const [[chosen, setChosen], [span, setSpan], own] = [
    useParam("project"),
    useParam("hours", "24"),
    useIdentity().data?.project,
  ];
  const projects = useProjects().data ?? [];
  const [project, hours] = [
    projects.find(({ name }) => name === (own ?? chosen)),
    Number(SPANS.find(([each]) => each === span)?.[0] ?? 24),
  ];
  const now = Date.now();
  const times = Array.from({ length: hours + 1 }, (_, index) => now - (now % HOUR_MS) - (hours - 1 - index) * HOUR_MS);
  const query = useQuery({
    queryKey: ["usage", project?.name, hours],
    queryFn: () =>
      api.get("/usage", {
        query: { by: "hour", project: project?.name, since: new Date(times[0] ?? 0).toISOString() },
      }),
    refetchInterval: 60_000,
  });
  const charts = (totals: UsageTotals[]): ReactNode => {
    const byHour = new Map(totals.map((total) => [Date.parse(total.group), total]));
    const chart = (title: string, quota: number | undefined, amountOf: (total: UsageTotals) => number): ReactNode => {
      const average = times.map((time) => {
        const [total, share] = [byHour.get(time), Math.min(Math.max(now - time, 60_000) / HOUR_MS, 1)];
        return total ? amountOf(total) / share : 0;
      });
      const series = { average, ...(quota !== undefined && { quota: times.map(() => quota) }) };
      return <Chart key={`${title} ${quota}`} title={title} times={times} series={series} top={1} show={show} bars />;
    };
    return (
      <div className="charts">
        {chart("Sandboxes", project?.maxSandboxes, (total) => total.sandboxHours)}
        {chart("Busy CPUs", project?.maxCpus, (total) => total.cpuSeconds / 3600)}
        {chart(
          "Memory, GiB",
          project?.maxMemoryMB && project.maxMemoryMB / 1024,
          (total) => total.memoryGiBSeconds / 3600,
        )}
      </div>
    );
  };
  const actions = (
    <>
      {!own && (
        <Select
          label="Project"
          value={chosen}
          onChange={setChosen}
          options={[["", "All projects"], ...projects.map(({ name }): [string, string] => [name, name])]}
        />
      )}
      <Select label="Span" value={span} onChange={setSpan} options={SPANS} />
    </>
  );
  return (
    <Section title="Usage by the hour" actions={actions}>
      <Loaded query={query} what="Adding up">
        {charts}
      </Loaded>
    </Section>
  );
}

export function Projects(): ReactNode {
  const role = useIdentity().data?.role;
  return (
    <Page
      title="Projects"
      actions={
        role === "server" && (
          <Button icon={Plus} tone="primary" onClick={() => askForLimits()}>
            Create a project
          </Button>
        )
      }
    >
      <Quotas />
      <Usage />
      {role === "server" ? (
        <Keys />
      ) : (
        <p className="muted">Only the server's own key may change projects and see keys.</p>
      )}
    </Page>
  );
}
