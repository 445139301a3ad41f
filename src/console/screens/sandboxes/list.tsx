import { ChevronDown, ChevronRight, Pause, Play, Plus, Trash2 } from "lucide-react";
import { type ReactNode, useDeferredValue, useMemo, useRef, useState } from "react";
import { fleet, useProgressOf } from "../../data/fleet.ts";
import { filterRows, type Row, type State, valueIn } from "../../data/rows.ts";
import { useStore } from "../../data/store.ts";
import { Ago, Exit, Pairs, SandboxLink, Status } from "../../ui/badges.tsx";
import { formatCount, oneLine, plural } from "../../ui/format.ts";
import { Button, Empty, Loading, Page, Problem, Search, Select } from "../../ui/layout.tsx";
import { type Column, Table } from "../../ui/table.tsx";
import { useParam } from "../../ui/url.ts";
import { askToCreate, askToDelete, pause, resume } from "./actions.tsx";
import { FirstSandbox } from "./first-sandbox.tsx";

const STATES: [string, string][] = [
  ["", "Any state"],
  ["live", "Not ended"],
  ["running", "Running"],
  ["paused", "Paused"],
  ["ended", "Ended"],
];
const MAX_OPTIONS = 200;

interface Group {
  id: string;
  title: string;
  rows: Row[];
}

const isGroup = (item: Row | Group): item is Group => "rows" in item;
const idsIn = (rows: Row[], ...states: State[]): string[] =>
  rows.flatMap(({ id, state }) => (states.includes(state) ? [id] : []));

/** The group with the newest sandbox comes first, and those without the key come last. */
function grouped(rows: Row[], key: string, folded: ReadonlySet<string>): (Row | Group)[] {
  const groups = Map.groupBy(rows, (row) => valueIn(row, key));
  if (!key || (groups.size === 1 && groups.has(undefined))) return rows;
  const ordered = [...groups].sort(([a], [b]) => Number(a === undefined) - Number(b === undefined));
  return ordered.flatMap(([value, members]) => {
    const group = {
      id: `${key} ${value !== undefined} ${value}`,
      title: value === undefined ? `No ${key}` : `${key} ${value}`,
      rows: members,
    };
    return folded.has(group.id) ? [group] : [group, ...members];
  });
}

function summaryOf(rows: Row[]): string {
  const counts = {
    running: idsIn(rows, "running").length,
    paused: idsIn(rows, "paused").length,
    ended: idsIn(rows, "ended").length,
    "with a failed last step": rows.filter(({ exitCode }) => exitCode).length,
  };
  return Object.entries(counts)
    .flatMap(([what, count]) => (count ? [`${formatCount(count)} ${what}`] : []))
    .join(" · ");
}

function toggled(set: ReadonlySet<string>, ids: string[], on: boolean): Set<string> {
  return on ? set.union(new Set(ids)) : set.difference(new Set(ids));
}

function RowActions({ row: { id, state } }: { row: Row }): ReactNode {
  if (state === "ended") return null;
  return (
    <>
      {state === "running" ? (
        <Button icon={Pause} label={`Pause ${id}`} onClick={() => pause([id])} />
      ) : (
        <Button icon={Play} label={`Resume ${id}`} onClick={() => resume([id])} />
      )}
      <Button icon={Trash2} label={`Delete ${id}`} onClick={() => askToDelete([id])} />
    </>
  );
}

export function Sandboxes(): ReactNode {
  const { rows, loading, moreEnded, problem } = useStore(fleet);
  const [[search, setSearch], [state, setState], [template, setTemplate]] = [
    useParam("q"),
    useParam("state"),
    useParam("template"),
  ];
  const [[metadata, setMetadata], [groupKey, setGroupKey]] = [useParam("metadata"), useParam("group", "job")];
  const [picked, setPicked] = useState<ReadonlySet<string>>(new Set());
  const [folded, setFolded] = useState<ReadonlySet<string>>(new Set());
  const visible = useRef<Row[]>([]);
  useProgressOf(visible);

  const filter = useDeferredValue(
    useMemo(() => ({ search, state, template, metadata }), [search, state, template, metadata]),
  );
  const matching = useMemo(() => filterRows(rows, filter), [rows, filter]);
  const items = useMemo(() => grouped(matching, groupKey, folded), [matching, groupKey, folded]);
  const [templates, keys] = useMemo(() => {
    const distinct = (texts: string[]): string[] => [...new Set(texts)].slice(0, MAX_OPTIONS).sort();
    return [distinct(rows.map((row) => row.template)), distinct(rows.flatMap((row) => Object.keys(row.metadata)))];
  }, [rows]);
  // What a filter hides is never acted on.
  const selected = matching.filter(({ id, state }) => picked.has(id) && state !== "ended");

  const checkbox = (label: string, members: Row[]): ReactNode => {
    const ids = idsIn(members, "running", "paused");
    const checked = ids.length > 0 && ids.every((id) => picked.has(id));
    return (
      <input
        type="checkbox"
        aria-label={`Select ${label}`}
        disabled={ids.length === 0}
        checked={checked}
        onChange={() => setPicked(toggled(picked, ids, !checked))}
      />
    );
  };
  const columns: Column<Row>[] = [
    { title: "Selected", header: checkbox("all", matching), width: 36, cell: (row) => checkbox(row.id, [row]) },
    { title: "Sandbox", width: 178, cell: ({ id }) => <SandboxLink id={id} /> },
    { title: "State", width: 104, cell: (row) => <Status of={row.unresponsive ? "unresponsive" : row.state} /> },
    { title: "Template", width: "1fr", minor: true, cell: (row) => row.template },
    { title: "Metadata", width: "2fr", cell: (row) => <Pairs of={row.metadata} except={groupKey} most={4} /> },
    { title: "Steps", width: 64, align: "end", cell: (row) => row.steps ?? "–" },
    { title: "Last exit", width: 76, align: "end", cell: (row) => <Exit code={row.exitCode} /> },
    { title: "Started", width: 84, align: "end", minor: true, cell: (row) => <Ago time={row.startedAt} /> },
    { title: "Actions", header: null, width: 78, align: "end", cell: (row) => <RowActions row={row} /> },
  ];
  const heading = ({ id, title, rows: members }: Group): ReactNode => (
    <>
      {checkbox(oneLine(title), members)}
      <Button
        tone="plain"
        icon={folded.has(id) ? ChevronRight : ChevronDown}
        aria-expanded={!folded.has(id)}
        onClick={() => setFolded(toggled(folded, [id], !folded.has(id)))}
      >
        <strong>{oneLine(title)}</strong>
      </Button>
      <span className="muted">{summaryOf(members)}</span>
    </>
  );
  const [running, paused] = [idsIn(selected, "running"), idsIn(selected, "paused")];

  return (
    <Page
      title="Sandboxes"
      actions={
        <>
          {selected.length > 0 && (
            <>
              <span className="muted">{formatCount(selected.length)} selected</span>
              <Button icon={Pause} disabled={running.length === 0} onClick={() => pause(running)}>
                Pause
              </Button>
              <Button icon={Play} disabled={paused.length === 0} onClick={() => resume(paused)}>
                Resume
              </Button>
              <Button icon={Trash2} onClick={() => askToDelete([...running, ...paused], () => setPicked(new Set()))}>
                Delete
              </Button>
            </>
          )}
          <Button icon={Plus} tone="primary" onClick={() => askToCreate()}>
            Create
          </Button>
        </>
      }
    >
      {problem && <Problem error={problem} retry={fleet.list} />}
      {rows.length === 0 ? (
        loading ? (
          <Loading what="Listing sandboxes" />
        ) : (
          !problem && <FirstSandbox />
        )
      ) : (
        <>
          <div className="toolbar">
            <Search label="Search" value={search} onChange={setSearch} />
            <Search label="Metadata" hint="key=value, key" value={metadata} onChange={setMetadata} />
            <Select label="State" value={state} onChange={setState} options={STATES} />
            <Select
              label="Template"
              value={template}
              onChange={setTemplate}
              options={[["", "Any template"], ...templates.map((name): [string, string] => [name, name])]}
            />
            <Select
              label="Group by"
              value={groupKey}
              onChange={setGroupKey}
              options={[
                ["", "No groups"],
                ...[...new Set(["job", ...keys])].map((key): [string, string] => [key, `By ${key}`]),
              ]}
            />
          </div>
          {matching.length === 0 ? (
            <Empty title="No sandbox matches these filters" />
          ) : (
            <Table
              fill
              label="Sandboxes"
              columns={columns as Column<Row | Group>[]}
              items={items}
              keyOf={({ id }) => id}
              classOf={(item) => (isGroup(item) ? "group" : "")}
              across={(item) => isGroup(item) && heading(item)}
              onVisible={(shown) => {
                visible.current = shown.filter((item): item is Row => !isGroup(item));
              }}
            />
          )}
          <div className="footer">
            <span>
              {plural(matching.length, "sandbox", "sandboxes")}
              {loading && ", and still listing…"}
            </span>
            {moreEnded && (
              <Button tone="plain" disabled={loading} onClick={fleet.listEarlier}>
                List those that ended earlier
              </Button>
            )}
          </div>
        </>
      )}
    </Page>
  );
}
