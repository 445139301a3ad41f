import type { ReactNode } from "react";
import type { ListedNode } from "../../../http/api/schemas/nodes.ts";
import { api } from "../../data/api.ts";
import { reload } from "../../data/queries.ts";
import { Gauge, Status } from "../../ui/badges.tsx";
import { ask } from "../../ui/dialog.tsx";
import { formatBytes, formatCount, formatMs, plural } from "../../ui/format.ts";
import { Button } from "../../ui/layout.tsx";
import { attempt } from "../../ui/notices.tsx";
import { type Column, Table } from "../../ui/table.tsx";

function askToDrain({ id, hostname, sandboxCount }: ListedNode, isAlone: boolean): void {
  const sandboxes = plural(sandboxCount, "running sandbox", "running sandboxes");
  const drain = async (): Promise<string> => {
    const results = await api.post("/drain", { body: { node: id } }).finally(() => reload("nodes"));
    const failures = results.flatMap(({ error }) => error?.message ?? []);
    if (failures.length > 0)
      throw new Error(`${failures.length} of ${results.length} sandboxes stayed. The first: ${failures[0]}`);
    return `Drained ${hostname}`;
  };
  ask({
    title: `Drain ${hostname}?`,
    body: (
      <p>
        {isAlone
          ? `The ${sandboxes} of the node ${id} will be paused, and their open commands cut off.`
          : `The node ${id} will get no new sandboxes, and its ${sandboxes} will move to the others. Commands that stay open are cut off.`}
      </p>
    ),
    verb: "Drain",
    danger: true,
    run: async () => void attempt(`Draining ${hostname}`, drain),
  });
}

function putBack({ id, hostname }: ListedNode): Promise<void> {
  return attempt(`Putting ${hostname} back`, async () => {
    await api.post("/drain", { body: { node: id, cancel: true } });
    await reload("nodes");
    return `${hostname} takes sandboxes again`;
  });
}

export function Nodes({ nodes }: { nodes: ListedNode[] }): ReactNode {
  const median = (times: { medianMs: number } | undefined): string => (times ? formatMs(times.medianMs) : "–");
  const columns: Column<ListedNode>[] = [
    {
      title: "Node",
      width: "1.4fr",
      cell: ({ hostname, id, version, vmm }) => (
        <span title={`aenv ${version}, ${vmm}`}>
          {hostname} <span className="mono muted">{id.slice(0, 6)}</span>
        </span>
      ),
    },
    { title: "Status", width: 92, cell: ({ status }) => <Status of={status} /> },
    { title: "Running", width: 72, align: "end", cell: (node) => formatCount(node.sandboxCount) },
    { title: "CPU", width: 56, align: "end", cell: ({ metrics }) => `${metrics.cpuPercent}%` },
    {
      title: "Host memory",
      width: "1.5fr",
      cell: ({ metrics }) => (
        <Gauge used={metrics.memoryUsedBytes} limit={metrics.memoryTotalBytes} show={formatBytes} />
      ),
    },
    {
      title: "Cache",
      width: "1.5fr",
      minor: true,
      cell: ({ activity }) =>
        activity?.cache && <Gauge used={activity.cache.bytes} limit={activity.cache.limit} show={formatBytes} />,
    },
    { title: "Start", width: 70, align: "end", minor: true, cell: ({ activity }) => median(activity?.starts) },
    { title: "Capture", width: 72, align: "end", minor: true, cell: ({ activity }) => median(activity?.captures) },
    { title: "Uploads", width: 72, align: "end", cell: ({ activity }) => activity?.pendingUploads },
    {
      title: "Actions",
      header: null,
      width: 92,
      align: "end",
      cell: (node) =>
        node.status === "draining" ? (
          <Button onClick={() => putBack(node)}>Put back</Button>
        ) : (
          <Button onClick={() => askToDrain(node, nodes.length === 1)}>Drain</Button>
        ),
    },
  ];
  return <Table label="Nodes" columns={columns} items={nodes} keyOf={({ id }) => id} />;
}
