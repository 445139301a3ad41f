import { Columns2 } from "lucide-react";
import { type ReactNode, useEffect, useMemo, useRef } from "react";
import { Link, useLocation } from "wouter";
import { growFamilies, type Line, layOut, type Member, rootOf } from "../../data/family.ts";
import { fleet, useProgressOf } from "../../data/fleet.ts";
import { useSnapshots } from "../../data/queries.ts";
import type { Row } from "../../data/rows.ts";
import { useStore } from "../../data/store.ts";
import { Ago, Exit, Pairs, SandboxLink, Status } from "../../ui/badges.tsx";
import { formatCount, plural } from "../../ui/format.ts";
import { Button, Empty, Loading, Page, Problem } from "../../ui/layout.tsx";
import { type Column, Table } from "../../ui/table.tsx";
import { useParam, withQuery } from "../../ui/url.ts";
import { Branch } from "./branch.tsx";

const SNAPSHOTS = 2000;

function useFamilies(): { members: Map<string, Member>; loading: boolean; note: ReactNode } {
  const [{ rows, loading, problem, moreEnded }, snapshots] = [useStore(fleet), useSnapshots(SNAPSHOTS)];
  const members = useMemo(() => growFamilies(rows, snapshots.data?.items ?? []), [rows, snapshots.data]);
  const note = (
    <>
      {problem && <Problem error={problem} retry={fleet.list} />}
      {snapshots.error && <Problem error={snapshots.error} retry={snapshots.refetch} />}
      {snapshots.data?.more && (
        <span>Only the newest {formatCount(SNAPSHOTS)} snapshots are joined to their sandboxes.</span>
      )}
      {moreEnded && (
        <Button tone="plain" disabled={loading} onClick={fleet.listEarlier}>
          Add sandboxes that ended earlier
        </Button>
      )}
    </>
  );
  return { members, loading: loading || snapshots.isPending, note };
}

function StateOf({ member: { kind, row } }: { member: Member }): ReactNode {
  return <Status of={kind === "snapshot" ? kind : (row?.state ?? "unknown")} />;
}

export function Families(): ReactNode {
  const { members, loading, note } = useFamilies();
  const roots = useMemo(
    () => [...members.values()].filter(({ parent, size }) => !parent && size > 1).sort((a, b) => b.time - a.time),
    [members],
  );
  const columns: Column<Member>[] = [
    {
      title: "Root",
      width: 200,
      cell: ({ id }) => (
        <Link className="mono" href={`/lineage/${id}`}>
          {id}
        </Link>
      ),
    },
    { title: "State", width: 104, cell: (member) => <StateOf member={member} /> },
    { title: "Template", width: "1fr", minor: true, cell: ({ row }) => row?.template },
    { title: "Metadata", width: "2fr", cell: ({ row }) => row && <Pairs of={row.metadata} most={4} /> },
    { title: "Descendants", width: 104, align: "end", cell: ({ size }) => formatCount(size - 1) },
    { title: "Depth", width: 70, align: "end", cell: ({ height }) => formatCount(height - 1) },
    { title: "Started", width: 90, align: "end", minor: true, cell: ({ time }) => time > 0 && <Ago time={time} /> },
  ];
  const nothing = loading ? (
    <Loading what="Listing sandboxes" />
  ) : (
    <Empty title="Nothing has been forked yet">
      Fork a sandbox or take a snapshot of it, and its tree appears here.
    </Empty>
  );
  return (
    <Page title="Lineage">
      {roots.length > 0 ? <Table fill label="Trees" columns={columns} items={roots} keyOf={({ id }) => id} /> : nothing}
      <div className="footer">
        {roots.length > 0 && <span>{plural(roots.length, "tree")}</span>}
        {note}
      </div>
    </Page>
  );
}

export function Tree({ id }: { id: string }): ReactNode {
  const { members, loading, note } = useFamilies();
  const [[list, setList], [, go]] = [useParam("picked"), useLocation()];
  const [visible, member] = [useRef<(Row | undefined)[]>([]), members.get(id)];
  const root = member && rootOf(member);
  const lines = useMemo(() => (root ? layOut(root) : []), [root]);
  // One that ended before those that were listed.
  const unread = root?.row || root?.kind === "snapshot" ? undefined : (root?.id ?? id);
  useEffect(() => fleet.touch(unread && !loading ? [unread] : []), [unread, loading]);
  useProgressOf(visible);

  const picked = list.split(",").filter(Boolean);
  const [a = "", b = ""] = picked;
  const pick = (other: string): void =>
    setList((picked.includes(other) ? picked.filter((each) => each !== other) : [...picked, other].slice(-2)).join());
  const columns: Column<Line>[] = [
    {
      title: "Compare",
      header: null,
      width: 36,
      cell: ({ member }) => (
        <input
          type="checkbox"
          aria-label={`Compare ${member.id}`}
          checked={picked.includes(member.id)}
          onChange={() => pick(member.id)}
        />
      ),
    },
    {
      title: "Sandbox or snapshot",
      width: "3fr",
      cell: (line) => (
        <span className="member">
          <Branch line={line} />
          {line.member.kind === "snapshot" ? (
            <span className="mono">{line.member.id}</span>
          ) : (
            <SandboxLink id={line.member.id} />
          )}
          {line.member.row?.origin?.step ? (
            <span className="muted">after step {line.member.row.origin.step}</span>
          ) : null}
          {line.member.parent && <span className="unseen">from {line.member.parent.id}</span>}
        </span>
      ),
    },
    { title: "State", width: 104, cell: ({ member }) => <StateOf member={member} /> },
    {
      title: "Metadata",
      width: "2fr",
      minor: true,
      cell: ({ member: { row } }) => row && <Pairs of={row.metadata} most={4} />,
    },
    { title: "Steps", width: 64, align: "end", cell: ({ member }) => member.row?.steps },
    { title: "Last exit", width: 76, align: "end", cell: ({ member: { row } }) => row && <Exit code={row.exitCode} /> },
    {
      title: "Started",
      width: 90,
      align: "end",
      minor: true,
      cell: ({ member: { time } }) => time > 0 && <Ago time={time} />,
    },
  ];
  const actions = (
    <>
      {!b && lines.length > 1 && <span className="muted">Tick two to compare them</span>}
      <Button icon={Columns2} tone="primary" disabled={!b} onClick={() => go(withQuery("/compare", { a, b }))}>
        Compare
      </Button>
    </>
  );
  const nothing = loading ? (
    <Loading what="Listing sandboxes" />
  ) : (
    <Empty title="There is no such sandbox or snapshot" />
  );
  return (
    <Page
      title={`The tree of ${id}`}
      heading={<span className="mono">{id}</span>}
      above={["/lineage", "Lineage"]}
      actions={actions}
    >
      {root ? (
        <Table
          fill
          label="The tree"
          columns={columns}
          items={lines}
          keyOf={(line) => line.member.id}
          current={lines.findIndex((line) => line.member === member)}
          onVisible={(shown) => {
            visible.current = shown.map((line) => line.member.row);
          }}
        />
      ) : (
        nothing
      )}
      <div className="footer">
        {root && (
          <span>
            {formatCount(lines.length)} in this tree{loading && ", and still listing…"}
          </span>
        )}
        {note}
      </div>
    </Page>
  );
}
