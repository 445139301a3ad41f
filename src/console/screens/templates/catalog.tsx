import { type UseQueryResult, useQuery } from "@tanstack/react-query";
import { Download, Play, Trash2 } from "lucide-react";
import { type ReactNode, useState } from "react";
import { Link, useLocation } from "wouter";
import type { Answer } from "../../../../cli/client/routes.ts";
import { api } from "../../data/api.ts";
import { type Newest, newest, type Snapshot, useSnapshots } from "../../data/queries.ts";
import { Ago, SandboxLink, Status } from "../../ui/badges.tsx";
import { formatCount, formatMiB } from "../../ui/format.ts";
import { Button, Empty, Loaded, Page, Problem, Search, Tabs } from "../../ui/layout.tsx";
import { type Column, Table } from "../../ui/table.tsx";
import { useParam } from "../../ui/url.ts";
import { askToCreate } from "../sandboxes/actions.tsx";
import { askToPull, askToRemove } from "./actions.tsx";
import { Size } from "./size.tsx";

type Template = Answer<"get", "/builds">[number];
type Volume = Answer<"get", "/volumes">[number];

const STEP = 300;
const nameOf = ({ names, templateID }: Template): string => names[0] ?? templateID;
const machineOf = ({ cpuCount, memoryMB }: Template | Snapshot): string => `${cpuCount} vCPU, ${formatMiB(memoryMB)}`;

function sizeColumns<Item>(idOf: (item: Item) => string): Column<Item>[] {
  return [
    { title: "Stored", width: 100, align: "end", cell: (item) => <Size of={idOf(item)} part="bytes" /> },
    { title: "Not shared", width: 96, align: "end", cell: (item) => <Size of={idOf(item)} part="ownBytes" /> },
  ];
}

function actionsColumn<Item>(
  kind: "template" | "snapshot" | "volume",
  of: (item: Item) => [name: string, id: string],
): Column<Item> {
  const cell = (item: Item): ReactNode => {
    const [name, id] = of(item);
    return (
      <>
        {kind !== "volume" && <Button icon={Play} label={`Start ${name}`} onClick={() => askToCreate(name)} />}
        <Button icon={Trash2} label={`Delete ${name}`} onClick={() => askToRemove(kind, name, id)} />
      </>
    );
  };
  return { title: "Actions", header: null, width: 78, align: "end", cell };
}

const TEMPLATES: Column<Template>[] = [
  {
    title: "Name",
    width: "1fr",
    cell: (each) => (
      <>
        <Link href={`/templates/${each.templateID}`}>{nameOf(each)}</Link>{" "}
        {each.public && <span className="badge">public</span>}
      </>
    ),
  },
  { title: "Image", width: "1.5fr", minor: true, cell: ({ image }) => <span className="mono muted">{image}</span> },
  { title: "Size", width: 140, cell: machineOf },
  ...sizeColumns((each: Template) => each.templateID),
  { title: "Updated", width: 90, align: "end", cell: ({ updatedAt }) => <Ago time={updatedAt} /> },
  actionsColumn("template", (each) => [nameOf(each), each.templateID]),
];

const SNAPSHOTS: Column<Snapshot>[] = [
  {
    title: "Name",
    width: "1fr",
    cell: ({ snapshotID }) => (
      <Link className="mono" href={`/templates/${snapshotID.split(":")[0]}`}>
        {snapshotID}
      </Link>
    ),
  },
  { title: "Taken of", width: 178, cell: ({ sandboxID }) => sandboxID && <SandboxLink id={sandboxID} /> },
  { title: "Size", width: 140, minor: true, cell: machineOf },
  ...sizeColumns((each: Snapshot) => each.snapshotID),
  { title: "Taken", width: 90, align: "end", cell: ({ updatedAt }) => <Ago time={updatedAt} /> },
  actionsColumn("snapshot", ({ snapshotID }) => [snapshotID, snapshotID]),
];

const VOLUMES: Column<Volume>[] = [
  { title: "Name", width: "1fr", cell: ({ name }) => name },
  { title: "ID", width: "1fr", cell: ({ volumeID }) => <span className="mono muted">{volumeID}</span> },
  ...sizeColumns(({ volumeID }: Volume) => `volume.${volumeID}`),
  actionsColumn("volume", ({ name, volumeID }) => [name, volumeID]),
];

const BUILDS: Column<Template>[] = [
  {
    title: "Template",
    width: "1fr",
    cell: (each) => <Link href={`/builds/${each.templateID}/${each.buildID}`}>{nameOf(each)}</Link>,
  },
  { title: "Status", width: 110, cell: ({ buildStatus }) => <Status of={buildStatus} /> },
  { title: "Size", width: 140, cell: machineOf },
  { title: "Since", width: 90, align: "end", cell: ({ updatedAt }) => <Ago time={updatedAt} /> },
];

interface ListProps<Item> {
  title: string;
  query: UseQueryResult<Newest<Item>>;
  columns: Column<Item>[];
  /** What it is found by. It is unique. */
  textOf(item: Item): string;
  nothing: ReactNode;
  onMore?(): void;
}

function List<Item>({ title, query, columns, textOf, nothing, onMore }: ListProps<Item>): ReactNode {
  const [search, setSearch] = useParam("q");
  const name = search.trim().toLowerCase();
  const shown = ({ items, more, unreached }: Newest<Item>): ReactNode => {
    const matching = items.filter((item) => textOf(item).toLowerCase().includes(name));
    return (
      <>
        {unreached && (
          <Problem error={`The list may be incomplete, as these do not answer: ${unreached}`} retry={query.refetch} />
        )}
        {items.length === 0 ? (
          nothing
        ) : (
          <>
            <div className="toolbar">
              <Search label={`Search ${title.toLowerCase()}`} value={search} onChange={setSearch} />
            </div>
            {matching.length > 0 ? (
              <Table fill label={title} columns={columns} items={matching} keyOf={textOf} />
            ) : (
              <Empty title="Nothing here matches" />
            )}
            <div className="footer">
              <span>
                {more ? `Of the newest ${formatCount(items.length)}` : `${formatCount(matching.length)} in all`}
              </span>
              {more && (
                <Button tone="plain" disabled={query.isFetching} onClick={onMore}>
                  List earlier ones
                </Button>
              )}
              {more && /^[\w~-]+$/.test(name) && <Link href={`/templates/${name}`}>Look for exactly {name}</Link>}
            </div>
          </>
        )}
      </>
    );
  };
  return (
    <Loaded query={query} what={`Listing ${title.toLowerCase()}`}>
      {shown}
    </Loaded>
  );
}

function Templates(): ReactNode {
  const [count, setCount] = useState(STEP);
  const query = useQuery({
    queryKey: ["templates", count],
    queryFn: () => newest(api.pages("/v2/templates"), count),
    placeholderData: (before) => before,
  });
  const textOf = (each: Template): string => `${nameOf(each)} ${each.image} ${each.templateID}`;
  return (
    <List
      title="Templates"
      query={query}
      columns={TEMPLATES}
      textOf={textOf}
      nothing={<Empty title="There are no templates">Pull an image to make one.</Empty>}
      onMore={() => setCount(2 * count)}
    />
  );
}

function Snapshots(): ReactNode {
  const [count, setCount] = useState(STEP);
  const nothing = (
    <Empty title="There are no snapshots">
      <p>
        Take one on a sandbox's page, or with <code>aenv snapshot create</code>.
      </p>
    </Empty>
  );
  return (
    <List
      title="Snapshots"
      query={useSnapshots(count)}
      columns={SNAPSHOTS}
      textOf={(each) => `${each.snapshotID} ${each.sandboxID}`}
      nothing={nothing}
      onMore={() => setCount(2 * count)}
    />
  );
}

function Volumes(): ReactNode {
  const query = useQuery({
    queryKey: ["volumes"],
    queryFn: () => newest(api.pages("/volumes"), Number.POSITIVE_INFINITY),
  });
  const nothing = (
    <Empty title="There are no volumes">
      <p>
        A volume keeps files after a sandbox is gone. Make one with <code>aenv volume create</code>.
      </p>
    </Empty>
  );
  return (
    <List
      title="Volumes"
      query={query}
      columns={VOLUMES}
      textOf={(each) => `${each.name} ${each.volumeID}`}
      nothing={nothing}
    />
  );
}

function Builds(): ReactNode {
  const query = useQuery({
    queryKey: ["builds"],
    queryFn: () => newest(api.pages("/builds"), Number.POSITIVE_INFINITY),
    refetchInterval: 2000,
  });
  const nothing = <Empty title="No build is under way">A template's page leads to the logs of its builds.</Empty>;
  return (
    <List
      title="Builds"
      query={query}
      columns={BUILDS}
      textOf={(each) => `${nameOf(each)} ${each.buildID}`}
      nothing={nothing}
    />
  );
}

const TABS: Record<string, [string, () => ReactNode]> = {
  "/templates": ["Templates", Templates],
  "/snapshots": ["Snapshots", Snapshots],
  "/volumes": ["Volumes", Volumes],
  "/builds": ["Builds", Builds],
};

export function Catalog(): ReactNode {
  const [title, Shown] = TABS[useLocation()[0]] ?? ["Templates", Templates];
  return (
    <Page
      title={title}
      heading="Templates"
      actions={
        <Button icon={Download} tone="primary" onClick={askToPull}>
          Pull an image
        </Button>
      }
    >
      <Tabs label="Kinds" tabs={Object.entries(TABS).map(([href, [name]]) => [href, name])} />
      <Shown />
    </Page>
  );
}
