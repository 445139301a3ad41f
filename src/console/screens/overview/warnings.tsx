import { useQuery } from "@tanstack/react-query";
import type { ReactNode } from "react";
import type { Answer } from "../../../../cli/client/routes.ts";
import { Semaphore } from "../../../base/async.ts";
import { messageOf } from "../../../base/errors.ts";
import type { ListedNode } from "../../../http/api/schemas/nodes.ts";
import { api } from "../../data/api.ts";
import { Status } from "../../ui/badges.tsx";
import { plural } from "../../ui/format.ts";
import { Empty, Loaded } from "../../ui/layout.tsx";

type Warning = Answer<"get", "/nodes/:id/doctor">[number] & { hostname: string };

const FRESH_MS = 300_000;

/** Those that several nodes share are in one group. */
async function examine(nodes: ListedNode[]): Promise<Warning[][]> {
  const limit = new Semaphore(3);
  const of = async ({ id, hostname }: ListedNode): Promise<Warning[]> => {
    const unexamined = (error: unknown) => [{ topic: "node", level: "fail", text: messageOf(error) }];
    const findings = await limit.run(() => api.get("/nodes/:id/doctor", { params: { id } })).catch(unexamined);
    return findings.filter(({ level }) => level !== "ok").map((finding) => ({ ...finding, hostname }));
  };
  const all = (await Promise.all(nodes.map(of))).flat().sort((a, b) => a.level.localeCompare(b.level));
  return [...Map.groupBy(all, ({ text }) => text).values()];
}

export function Warnings({ nodes }: { nodes: ListedNode[] }): ReactNode {
  const instances = nodes.map(({ serviceInstanceID }) => serviceInstanceID);
  const query = useQuery({ queryKey: ["doctor", instances], queryFn: () => examine(nodes), staleTime: FRESH_MS });
  const item = (group: Warning[]): ReactNode => {
    const { level, topic, text, fix, hostname } = group[0] as Warning;
    return (
      <li key={text}>
        <Status of={level} />
        <strong>{topic}</strong>
        <span>
          {text}
          {nodes.length > 1 && (
            <span className="muted"> On {group.length > 1 ? plural(group.length, "node") : hostname}.</span>
          )}
          {fix && <small>Fix: {fix}</small>}
        </span>
      </li>
    );
  };
  return (
    <Loaded query={query} what="Examining the hosts">
      {(groups) =>
        groups.length > 0 ? <ul className="card warnings">{groups.map(item)}</ul> : <Empty title="Nothing to warn of" />
      }
    </Loaded>
  );
}
