import { useQuery } from "@tanstack/react-query";
import { type ReactNode, useMemo } from "react";
import { exitOf } from "../../../base/exit.ts";
import type { FileChange, HistoryEntry } from "../../../http/api/schemas/history.ts";
import { api } from "../../data/api.ts";
import { commandOf, differs, pairSteps, type StepPair } from "../../data/entries.ts";
import { fleet } from "../../data/fleet.ts";
import { useHistory } from "../../data/history.ts";
import { useStore } from "../../data/store.ts";
import { Exit, SandboxLink } from "../../ui/badges.tsx";
import { formatBytes, formatCount, oneLine, plural } from "../../ui/format.ts";
import { Empty, Facts, Loaded, Loading, Page, Problem, Search, Tabs, Toggle } from "../../ui/layout.tsx";
import { type Column, Table } from "../../ui/table.tsx";
import { useParam, withQuery } from "../../ui/url.ts";
import { Step } from "../sandbox/step.tsx";

const MAX_CHANGES = 20_000;
const SANDBOX = /^([a-z][a-z0-9]{19})(?:@(\d+))?$/;
const CHANGES: Record<FileChange["change"], [title: string, tone: string]> = {
  added: ["only in B", "good"],
  removed: ["only in A", "bad"],
  modified: ["differs", "warn"],
};

interface Sides {
  a: string;
  b: string;
}

function partingOf(pairs: StepPair[]): string {
  const [shared, first] = [pairs.filter(({ verdict }) => verdict === "shared").length, pairs.find(differs)];
  const how =
    first?.verdict === "one side"
      ? `Only ${first.sides[0] ? "A" : "B"} has step ${first.step}`
      : `They first differ at step ${first?.step}, in its ${first?.verdict}`;
  return `They share ${plural(shared, "step")}. ${first ? how : "Their steps do not differ"}.`;
}

function StepsSideBySide({ a, b }: Sides): ReactNode {
  const { byId } = useStore(fleet);
  const [left, right] = [useHistory(a, byId.get(a)?.state === "ended"), useHistory(b, byId.get(b)?.state === "ended")];
  const [[step, setStep], [only, setOnly]] = [useParam("step"), useParam("differing")];
  const pairs = useMemo(() => pairSteps(left.entries, right.entries), [left.entries, right.entries]);
  const items = useMemo(() => (only ? pairs.filter(differs) : pairs), [pairs, only]);
  if (left.loading || right.loading) return <Loading what="Reading both histories" />;
  const problem = left.problem ?? right.problem;
  if (pairs.length === 0) return problem ? <Problem error={problem} /> : <Empty title="Neither has run a command" />;

  const named = items.findIndex((pair) => `${pair.step}` === step);
  const current = named >= 0 ? named : Math.max(items.findIndex(differs), 0);
  const side = (title: string, of: (pair: StepPair) => HistoryEntry | undefined): Column<StepPair>[] => {
    const cell = (show: (entry: HistoryEntry) => ReactNode) => (pair: StepPair) => {
      const entry = of(pair);
      return entry && show(entry);
    };
    return [
      { title, width: "1fr", cell: cell((entry) => <span className="mono">{oneLine(commandOf(entry))}</span>) },
      {
        title: `Exit code in ${title}`,
        header: <span aria-hidden>Exit</span>,
        width: 56,
        align: "end",
        cell: cell((entry) => <Exit code={exitOf(entry)} />),
      },
    ];
  };
  const columns: Column<StepPair>[] = [
    { title: "Step", width: 58, align: "end", cell: (pair) => pair.step },
    {
      title: "Difference",
      width: 112,
      cell: (pair) => <span className={differs(pair) ? "badge warn" : "muted"}>{pair.verdict}</span>,
    },
    ...side("A", ({ sides }) => sides[0]),
    ...side("B", ({ sides }) => sides[1]),
  ];
  return (
    <>
      <div className="toolbar">
        <strong>{partingOf(pairs)}</strong>
        <span className="count">
          <Toggle label="Only differences" value={only} onChange={setOnly} />
        </span>
      </div>
      <div className="stack">
        <Table
          label="Steps side by side"
          columns={columns}
          items={items}
          keyOf={(pair) => pair.step}
          classOf={({ verdict }) => (verdict === "shared" ? "inherited" : "")}
          current={current}
          onSelect={(pair) => setStep(`${pair.step}`)}
        />
        <div className="sides">
          {["A", "B"].map((name, index) => {
            const entry = items[current]?.sides[index];
            return (
              <section key={name} className="card detail" aria-label={`The step in ${name}`}>
                <h2>
                  {name}
                  {entry && `, step ${entry.step}`}
                </h2>
                {entry ? <Step entry={entry} /> : <p className="muted">It has no such step.</p>}
              </section>
            );
          })}
        </div>
      </div>
    </>
  );
}

function ChangedFiles({ a, b }: Sides): ReactNode {
  const [[search, setSearch], { byId }] = [useParam("q"), useStore(fleet)];
  const ended = [a, b].find((side) => byId.get(SANDBOX.exec(side)?.[1] ?? "")?.state === "ended");
  const query = useQuery({
    queryKey: ["diff", a, b],
    queryFn: () => api.get("/diff", { query: { from: a, to: b, limit: MAX_CHANGES } }),
    enabled: !ended,
    refetchOnWindowFocus: false,
    gcTime: 0,
  });
  const columns: Column<FileChange>[] = [
    {
      title: "Change",
      width: 100,
      cell: ({ change }) => <span className={`badge ${CHANGES[change][1]}`}>{CHANGES[change][0]}</span>,
    },
    { title: "Path", width: "1fr", cell: ({ path }) => <span className="mono">{oneLine(path)}</span> },
    { title: "In what", width: 170, cell: ({ aspects }) => aspects?.join(", ") },
    { title: "Type", width: 90, minor: true, cell: ({ type }) => type },
    { title: "Size", width: 90, align: "end", cell: ({ type, size }) => type === "file" && formatBytes(size) },
  ];
  if (ended && !query.data)
    return <Empty title={`${ended} has ended`}>Its files are gone. A snapshot of it can still be compared.</Empty>;
  return (
    <Loaded query={query} what="Comparing the disks">
      {({ changes, truncated }) => (
        <>
          <div className="toolbar">
            <Search label="Search paths" value={search} onChange={setSearch} />
            <span className="muted count">
              {truncated ? `The first ${formatCount(MAX_CHANGES)}` : plural(changes.length, "file")}
            </span>
          </div>
          {changes.length > 0 ? (
            <Table
              fill
              label="Files that differ"
              columns={columns}
              items={changes.filter(({ path }) => path.includes(search))}
              keyOf={({ path, change }) => change + path}
            />
          ) : (
            <Empty title="Their files do not differ" />
          )}
        </>
      )}
    </Loaded>
  );
}

function Side({ of }: { of: string }): ReactNode {
  const [, id, step] = SANDBOX.exec(of) ?? [];
  return id ? (
    <>
      <SandboxLink id={id} />
      {step && ` after step ${step}`}
    </>
  ) : (
    <span className="mono">{of}</span>
  );
}

export function Compare({ tab }: { tab?: string }): ReactNode {
  const [[a], [b]] = [useParam("a"), useParam("b")];
  const haveSteps = [a, b].every((side) => SANDBOX.exec(side)?.[1] === side);
  const Shown = haveSteps && tab !== "files" ? StepsSideBySide : ChangedFiles;
  return (
    <Page title="Compare" above={[`/lineage/${a.split("@")[0]}`, "Lineage"]}>
      <Facts
        of={[
          ["A", <Side key="a" of={a} />],
          ["B", <Side key="b" of={b} />],
        ]}
      />
      {haveSteps && (
        <Tabs
          label="What to compare"
          tabs={[
            [withQuery("/compare", { a, b }), "Steps"],
            [withQuery("/compare/files", { a, b }), "Files"],
          ]}
        />
      )}
      {a && b ? <Shown key={`${a} ${b}`} a={a} b={b} /> : <Empty title="Tick two branches in a tree to compare them" />}
    </Page>
  );
}
