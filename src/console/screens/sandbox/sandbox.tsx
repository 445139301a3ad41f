import { Camera, GitFork, Pause, Play, Trash2, Network as Tree, Undo2 } from "lucide-react";
import { lazy, type ReactNode, Suspense } from "react";
import { Link } from "wouter";
import { type Detail, type Sandbox, useSandbox } from "../../data/sandbox.ts";
import { Ago, Pairs, SandboxLink, Status } from "../../ui/badges.tsx";
import { formatMiB } from "../../ui/format.ts";
import { Button, Empty, Facts, Loaded, Loading, Page, Problem, Tabs } from "../../ui/layout.tsx";
import { askToDelete, askToFork, askToRollBack, askToSnapshot, pause, resume } from "../sandboxes/actions.tsx";
import { Files } from "./files.tsx";
import { Log } from "./log.tsx";
import { Network } from "./network.tsx";
import { Resources } from "./resources.tsx";
import { Steps } from "./steps.tsx";

const Terminal = lazy(() => import("./terminal.tsx"));
const TABS: Record<string, string> = {
  "": "Steps",
  terminal: "Terminal",
  files: "Files",
  resources: "CPU and memory",
  network: "Network",
  log: "Log",
};

function Actions({ id, state }: Sandbox): ReactNode {
  return (
    <>
      <Link className="button" href={`/lineage/${id}`}>
        <Tree size={14} aria-hidden /> Lineage
      </Link>
      {state === "running" && (
        <>
          <Button icon={GitFork} onClick={() => askToFork(id)}>
            Fork
          </Button>
          <Button icon={Camera} onClick={() => askToSnapshot(id)}>
            Snapshot
          </Button>
          <Button icon={Undo2} onClick={() => askToRollBack(id)}>
            Roll back
          </Button>
          <Button icon={Pause} onClick={() => pause([id])}>
            Pause
          </Button>
        </>
      )}
      {state === "paused" && (
        <Button icon={Play} onClick={() => resume([id])}>
          Resume
        </Button>
      )}
      {state !== "ended" && (
        <Button icon={Trash2} onClick={() => askToDelete([id])}>
          Delete
        </Button>
      )}
    </>
  );
}

function Summary({ detail, origin, template, project, metadata, startedAt, endedAt, state }: Sandbox): ReactNode {
  return (
    <Facts
      of={[
        ["Template", template],
        [
          "Forked from",
          origin?.kind === "sandbox" && (
            <>
              <SandboxLink id={origin.id} />
              {origin.step ? ` after step ${origin.step}` : ""}
            </>
          ),
        ],
        ["Size", detail && `${detail.cpuCount} vCPU, ${formatMiB(detail.memoryMB)}`],
        ["Project", project],
        ["Started", <Ago key="started" time={startedAt} />],
        ["Expires", state === "running" && detail && <Ago time={detail.endAt} />],
        ["Ended", endedAt && <Ago time={endedAt} />],
        ["Metadata", Object.keys(metadata).length > 0 && <Pairs of={metadata} most={24} />],
      ]}
    />
  );
}

function Tab({ sandbox, tab }: { sandbox: Sandbox; tab: string }): ReactNode {
  const { id, state, detail } = sandbox;
  if (tab === "log") return <Log id={id} hasEnded={state === "ended"} />;
  if (!Object.hasOwn(TABS, tab) || tab === "") return <Steps sandbox={sandbox} />;
  if (!detail) return <Empty title="This sandbox has ended">Its steps and its log remain.</Empty>;
  if (tab === "network") return <Network detail={detail} />;
  if (state === "paused")
    return (
      <Empty title="This sandbox is paused">
        <Button icon={Play} tone="primary" onClick={() => resume([id])}>
          Resume it
        </Button>
      </Empty>
    );
  const Shown: (props: { detail: Detail }) => ReactNode = { terminal: Terminal, files: Files }[tab] ?? Resources;
  return (
    <Suspense fallback={<Loading what="Loading" />}>
      <Shown detail={detail} />
    </Suspense>
  );
}

export function SandboxPage({ id, tab = "" }: { id: string; tab?: string }): ReactNode {
  const query = useSandbox(id);
  const { data } = query;
  const heading = (
    <>
      <span className="mono">{id}</span> {data && <Status of={data.unresponsive ? "unresponsive" : data.state} />}
    </>
  );
  return (
    <Page title={id} heading={heading} above={["/sandboxes", "Sandboxes"]} actions={data && <Actions {...data} />}>
      <Loaded query={query} what="Finding the sandbox">
        {(sandbox) => (
          <>
            <Summary {...sandbox} />
            {sandbox.detail?.interruption && (
              <Problem error={`It is at its last capture: ${sandbox.detail.interruption}`} />
            )}
            <Tabs
              label="Parts of the sandbox"
              tabs={Object.entries(TABS).map(([name, title]) => [`/sandboxes/${id}${name && `/${name}`}`, title])}
            />
            <Tab sandbox={sandbox} tab={tab} />
          </>
        )}
      </Loaded>
    </Page>
  );
}
