import { FileDiff, GitFork, SquareTerminal } from "lucide-react";
import { type ReactNode, useDeferredValue, useMemo } from "react";
import { Link } from "wouter";
import { exitOf } from "../../../base/exit.ts";
import type { HistoryEntry } from "../../../http/api/schemas/history.ts";
import { durationOf, summaryOf } from "../../data/entries.ts";
import { useHistory } from "../../data/history.ts";
import type { Sandbox } from "../../data/sandbox.ts";
import { Exit, Status } from "../../ui/badges.tsx";
import { formatClock, formatMs, oneLine, plural } from "../../ui/format.ts";
import { Button, Empty, Facts, Loading, Output, Problem, Search, Toggle } from "../../ui/layout.tsx";
import { type Column, Table } from "../../ui/table.tsx";
import { useParam, withQuery } from "../../ui/url.ts";
import { askToFork, openShellAt } from "../sandboxes/actions.tsx";
import { Step } from "./step.tsx";

const isCommand = ({ type }: HistoryEntry): boolean => type === "command";

function columnsFor(kept: ReadonlySet<number>): Column<HistoryEntry>[] {
  const ofCommand = (cell: (entry: HistoryEntry) => ReactNode) => (entry: HistoryEntry) =>
    isCommand(entry) && cell(entry);
  return [
    { title: "Step", width: 58, align: "end", cell: ofCommand(({ step }) => step) },
    {
      title: "Captured",
      header: null,
      width: 30,
      cell: ofCommand(
        ({ step }) => kept.has(step) && <GitFork size={13} className="accent" role="img" aria-label="Can be forked" />,
      ),
    },
    {
      title: "What happened",
      width: "1fr",
      cell: (entry) => <span className={isCommand(entry) ? "mono" : "muted"}>{oneLine(summaryOf(entry))}</span>,
    },
    { title: "Exit", width: 56, align: "end", cell: ofCommand((entry) => <Exit code={exitOf(entry)} />) },
    {
      title: "Took",
      width: 82,
      align: "end",
      cell: ofCommand((entry) => (entry.endedAt ? formatMs(durationOf(entry) ?? 0) : <Status of="running" />)),
    },
    {
      title: "At",
      width: 88,
      align: "end",
      minor: true,
      cell: ({ time }) => <span className="muted">{formatClock(time)}</span>,
    },
  ];
}

function whyNoFork({ detail }: Sandbox): string {
  if (!detail) return "Its captures went when it ended, so it cannot be forked from here.";
  if (!detail.keepSteps) return "To fork from a step, create the sandbox with keepSteps.";
  return `This step has no capture. The sandbox keeps those of its last ${plural(detail.keepSteps, "step")}.`;
}

function Chosen({
  sandbox,
  entry,
  kept,
}: {
  sandbox: Sandbox;
  entry: HistoryEntry;
  kept: ReadonlySet<number>;
}): ReactNode {
  const [{ id }, { step }] = [sandbox, entry];
  if (!isCommand(entry))
    return (
      <>
        <h2>{entry.step ? `After step ${entry.step}` : "Before the first step"}</h2>
        <Output label="What happened" tone="command" text={summaryOf(entry)} />
        <Facts
          of={[
            ["At", new Date(entry.time).toLocaleString("en-GB")],
            ["Key", entry.key],
            ["Snapshot", entry.snapshotID],
          ]}
        />
      </>
    );
  return (
    <>
      <div className="section-head">
        <h2>Step {step}</h2>
        {kept.has(step) && (
          <div className="actions">
            {kept.has(step - 1) && (
              <Link
                className="button"
                href={withQuery("/compare/files", { a: `${id}@${step - 1}`, b: `${id}@${step}` })}
              >
                <FileDiff size={14} aria-hidden /> Changed files
              </Link>
            )}
            <Button icon={GitFork} onClick={() => askToFork(id, step)}>
              Fork from this step
            </Button>
            <Button icon={SquareTerminal} tone="primary" onClick={() => openShellAt(id, step)}>
              Shell here
            </Button>
          </div>
        )}
      </div>
      <Step entry={entry} />
      {!kept.has(step) && entry.endedAt && <p className="muted">{whyNoFork(sandbox)}</p>}
    </>
  );
}

export function Steps({ sandbox }: { sandbox: Sandbox }): ReactNode {
  const { entries, loading, problem } = useHistory(sandbox.id, sandbox.state === "ended");
  const [[search, setSearch], [failed, setFailed], [seq, setSeq]] = [
    useParam("q"),
    useParam("failed"),
    useParam("entry"),
  ];
  const needle = useDeferredValue(search.toLowerCase());
  const keepSteps = sandbox.detail?.keepSteps ?? 0;
  const kept = useMemo(
    () =>
      new Set(
        entries
          .filter(({ captured }) => captured)
          .reverse()
          .slice(0, keepSteps)
          .map(({ step }) => step),
      ),
    [entries, keepSteps],
  );
  const items = useMemo(() => {
    const has = (entry: HistoryEntry): boolean =>
      [summaryOf(entry), entry.stdout, entry.stderr].some((text) => text?.toLowerCase().includes(needle));
    return entries.filter((entry) => entry.purpose !== "step" && (!failed || exitOf(entry)) && (!needle || has(entry)));
  }, [entries, needle, failed]);
  if (entries.length === 0) return problem ? <Problem error={problem} /> : <Loading what="Reading the history" />;

  const named = items.findIndex((entry) => `${entry.seq}` === seq);
  // Until one is chosen, the latest command is shown.
  const current = named >= 0 ? named : loading ? 0 : Math.max(items.findLastIndex(isCommand), 0);
  const entry = items[current];
  return (
    <>
      {problem && <Problem error={problem} />}
      <div className="toolbar">
        <Search label="Search commands and output" value={search} onChange={setSearch} />
        <Toggle label="Only failed" value={failed} onChange={setFailed} />
        <span className="muted count">
          {plural(entries.at(-1)?.step ?? 0, "step")}
          {loading && " so far…"}
        </span>
      </div>
      {entry ? (
        <div className="split">
          <Table
            key={`${needle} ${failed}`}
            fill
            label="Steps"
            columns={columnsFor(kept)}
            items={items}
            keyOf={(each) => each.seq}
            classOf={(each) => (each.inheritedFrom ? "inherited" : "")}
            current={current}
            onSelect={(each) => setSeq(`${each.seq}`)}
          />
          <section className="card detail" aria-label="The chosen step">
            <Chosen sandbox={sandbox} entry={entry} kept={kept} />
          </section>
        </div>
      ) : (
        <Empty title="No step matches" />
      )}
    </>
  );
}
