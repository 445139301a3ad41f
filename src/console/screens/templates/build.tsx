import { useQuery } from "@tanstack/react-query";
import { Play } from "lucide-react";
import type { ReactNode } from "react";
import { Link } from "wouter";
import type { BuildStatus } from "../../../http/api/schemas/templates.ts";
import { api } from "../../data/api.ts";
import { queries } from "../../data/queries.ts";
import { Status } from "../../ui/badges.tsx";
import { Button, Empty, Loaded, Page, Problem } from "../../ui/layout.tsx";
import { LogLines } from "../../ui/log-lines.tsx";
import { askToCreate } from "../sandboxes/actions.tsx";

const FOLLOW_MS = 700;

type Params = { id: string; buildId: string };

/** It asks only for the lines that it lacks. */
async function read(params: Params, before: BuildStatus | undefined): Promise<BuildStatus> {
  const logEntries = [...(before?.logEntries ?? [])];
  for (;;) {
    const page = await api.get("/templates/:id/builds/:buildId/status", {
      params,
      query: { logsOffset: logEntries.length },
    });
    if (page.logEntries.length === 0) return { ...page, logEntries };
    logEntries.push(...page.logEntries);
  }
}

export function Build({ params: { id, buildId } }: { params: Params }): ReactNode {
  const queryKey = ["build", id, buildId];
  const query = useQuery({
    queryKey,
    queryFn: () => read({ id, buildId }, queries.getQueryData(queryKey)),
    refetchInterval: ({ state: { data, error } }) =>
      !error && data?.status !== "ready" && data?.status !== "error" && FOLLOW_MS,
  });
  const status = query.data?.status;
  const actions = status === "ready" && (
    <>
      <Link className="button" href={`/templates/${id}`}>
        The template
      </Link>
      <Button icon={Play} tone="primary" onClick={() => askToCreate(`${id}:${buildId}`)}>
        Start a sandbox
      </Button>
    </>
  );
  return (
    <Page
      title="Build"
      heading={
        <>
          <span className="mono">{buildId}</span> {status && <Status of={status} />}
        </>
      }
      above={["/builds", "Builds"]}
      actions={actions}
    >
      <Loaded query={query} what="Finding the build">
        {({ logEntries, reason }) => (
          <>
            {(reason ?? query.error) && <Problem error={reason?.message ?? query.error} />}
            {logEntries.length === 0 && status === "ready" ? (
              <Empty title="The server no longer has this build's log" />
            ) : (
              <LogLines lines={logEntries} />
            )}
          </>
        )}
      </Loaded>
    </Page>
  );
}
