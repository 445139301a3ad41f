import { useQuery } from "@tanstack/react-query";
import type { ReactNode } from "react";
import { Link } from "wouter";
import type { ListedNode } from "../../../http/api/schemas/nodes.ts";
import { api } from "../../data/api.ts";
import { fleet } from "../../data/fleet.ts";
import { newest, queries, useIdentity } from "../../data/queries.ts";
import type { State } from "../../data/rows.ts";
import { useStore } from "../../data/store.ts";
import { Chart } from "../../ui/chart.tsx";
import { formatBytes, formatCount, formatMs } from "../../ui/format.ts";
import { Loaded, Page, Problem, Section } from "../../ui/layout.tsx";
import { Quotas } from "../projects/quotas.tsx";
import { FirstSandbox } from "../sandboxes/first-sandbox.tsx";
import { Nodes } from "./nodes.tsx";
import { Warnings } from "./warnings.tsx";

const EVERY_MS = 3000;
const KEPT_SAMPLES = 600;

interface Sample {
  time: number;
  real: number;
  configured: number;
  running: number;
  queued: number;
}

/** The server keeps no past readings, so the charts begin when the page is opened. */
interface Readings {
  nodes: ListedNode[];
  unreached?: string;
  samples: Sample[];
}

function total(nodes: ListedNode[], of: (node: ListedNode) => number | undefined): number {
  return nodes.reduce((sum, node) => sum + (of(node) ?? 0), 0);
}

async function read(): Promise<Readings> {
  const { items: nodes, unreached } = await newest(api.pages("/nodes"), Number.POSITIVE_INFINITY);
  const sample = {
    time: Date.now(),
    real: total(nodes, ({ activity }) => activity?.realMemoryBytes),
    configured: total(nodes, ({ metrics }) => metrics.allocatedMemoryBytes),
    running: total(nodes, ({ sandboxCount }) => sandboxCount),
    queued: total(nodes, ({ activity }) => activity?.startsQueued),
  };
  const before = queries.getQueryData<Readings>(["nodes"])?.samples ?? [];
  return { nodes, unreached, samples: [...before, sample].slice(-KEPT_SAMPLES) };
}

function Tile({ title, value, note, href }: { title: string; value: string; note?: string; href?: string }): ReactNode {
  const content = (
    <>
      <span className="muted">{title}</span>
      <strong>{value}</strong>
      <small>{note}</small>
    </>
  );
  return href ? (
    <Link className="card tile" href={href}>
      {content}
    </Link>
  ) : (
    <div className="card tile">{content}</div>
  );
}

function States(): ReactNode {
  const { rows, loading, moreEnded } = useStore(fleet);
  const tile = (state: State, title: string, more = false): ReactNode => {
    const own = rows.filter((row) => row.state === state);
    const failed = own.filter(({ exitCode }) => exitCode).length;
    const note = loading ? "still listing…" : failed > 0 ? `${formatCount(failed)} with a failed last step` : undefined;
    return (
      <Tile
        title={title}
        value={formatCount(own.length) + (more ? "+" : "")}
        note={note}
        href={`/sandboxes?state=${state}`}
      />
    );
  };
  return (
    <>
      {tile("running", "Running")}
      {tile("paused", "Paused")}
      {tile("ended", "Ended", moreEnded)}
    </>
  );
}

function Times({ title, nodes, of }: { title: string; nodes: ListedNode[]; of: "starts" | "captures" }): ReactNode {
  const all = nodes.flatMap(({ activity }) => activity?.[of] ?? []).sort((a, b) => a.medianMs - b.medianMs);
  const middle = all[all.length >> 1];
  const worst = `${all.length > 1 ? "worst " : ""}p95 ${formatMs(Math.max(...all.map(({ p95Ms }) => p95Ms)))}`;
  return <Tile title={title} value={middle ? formatMs(middle.medianMs) : "–"} note={middle ? worst : "none yet"} />;
}

function Hosts({
  readings: { nodes, samples, unreached },
  guide,
}: {
  readings: Readings;
  guide: ReactNode;
}): ReactNode {
  const { real, configured, queued } = samples.at(-1) as Sample;
  const of = (name: keyof Sample): number[] => samples.map((sample) => sample[name]);
  const sum = (figure: (activity: NonNullable<ListedNode["activity"]>) => number | undefined): number =>
    total(nodes, ({ activity }) => activity && figure(activity));
  const failing = nodes.find(({ activity }) => activity?.storeError);
  return (
    <>
      {unreached && <Problem error={`These nodes do not answer: ${unreached}`} />}
      {failing && <Problem error={`${failing.hostname} cannot upload: ${failing.activity?.storeError}`} />}
      {guide}
      <div className="tiles">
        <States />
        <Tile
          title="Queued starts"
          value={formatCount(queued)}
          note={`and ${formatCount(sum((each) => each.capturesQueued))} captures`}
        />
        <Tile title="Real memory" value={formatBytes(real)} note={`of ${formatBytes(configured)} configured`} />
        <Times title="Median start" nodes={nodes} of="starts" />
        <Times title="Median capture" nodes={nodes} of="captures" />
        <Tile
          title="Cache"
          value={formatBytes(sum((each) => each.cache?.bytes))}
          note={`${formatCount(sum((each) => each.pendingUploads))} uploads to do`}
        />
      </div>
      <div className="charts">
        <Chart
          title="Memory"
          times={of("time")}
          series={{ real: of("real"), configured: of("configured") }}
          top={2 ** 30}
          show={formatBytes}
          binary
        />
        <Chart
          title="Sandboxes"
          times={of("time")}
          series={{ running: of("running"), queued: of("queued") }}
          top={5}
          show={formatCount}
        />
      </div>
      <Section title="Nodes">
        <Nodes nodes={nodes} />
      </Section>
      <Section title="What doctor warns of">
        <Warnings nodes={nodes} />
      </Section>
    </>
  );
}

function OfOperator({ guide }: { guide: ReactNode }): ReactNode {
  const query = useQuery({ queryKey: ["nodes"], queryFn: read, refetchInterval: EVERY_MS });
  return (
    <Loaded query={query} what="Asking the nodes">
      {(readings) => <Hosts readings={readings} guide={guide} />}
    </Loaded>
  );
}

export function Overview(): ReactNode {
  const { rows, loading, problem } = useStore(fleet);
  const guide = rows.length === 0 && !loading && !problem && <FirstSandbox />;
  return (
    <Page title="Overview">
      <Loaded query={useIdentity()} what="Loading">
        {({ project }) =>
          project ? (
            <>
              {guide}
              <div className="tiles">
                <States />
              </div>
              <Section title="Quotas">
                <Quotas />
              </Section>
            </>
          ) : (
            <OfOperator guide={guide} />
          )
        }
      </Loaded>
    </Page>
  );
}
