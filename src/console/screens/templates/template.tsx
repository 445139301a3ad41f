import { useQuery } from "@tanstack/react-query";
import { Play, Trash2 } from "lucide-react";
import type { ReactNode } from "react";
import { Link, useLocation } from "wouter";
import type { Answer } from "../../../../cli/client/routes.ts";
import { api } from "../../data/api.ts";
import { Ago } from "../../ui/badges.tsx";
import { formatMiB } from "../../ui/format.ts";
import { Button, Facts, Loaded, Page, Section } from "../../ui/layout.tsx";
import { type Column, Table } from "../../ui/table.tsx";
import { askToCreate } from "../sandboxes/actions.tsx";
import { askToRemove } from "./actions.tsx";
import { Size } from "./size.tsx";

type Tag = Answer<"get", "/templates/:id/tags">[number];

/** Of a snapshot too. */
export function TemplatePage({ id }: { id: string }): ReactNode {
  const [, go] = useLocation();
  const query = useQuery({
    queryKey: ["templates", "one", id],
    queryFn: () =>
      Promise.all([api.get("/templates/:id", { params: { id } }), api.get("/templates/:id/tags", { params: { id } })]),
  });
  const [template, all = []] = query.data ?? [];
  const name = template?.names[0] ?? id;
  const leave = (): void => go("/templates");
  const columns: Column<Tag>[] = [
    { title: "Tag", width: "1fr", cell: ({ tag }) => <strong>{tag}</strong> },
    {
      title: "Build",
      width: "2fr",
      cell: ({ buildID }) => (
        <Link className="mono" href={`/builds/${template?.templateID}/${buildID}`}>
          {buildID}
        </Link>
      ),
    },
    { title: "Tagged", width: 90, align: "end", cell: ({ createdAt }) => <Ago time={createdAt} /> },
    {
      title: "Actions",
      header: null,
      width: 78,
      align: "end",
      cell: ({ tag }) => (
        <>
          <Button icon={Play} label={`Start ${name}:${tag}`} onClick={() => askToCreate(`${name}:${tag}`)} />
          <Button
            icon={Trash2}
            label={`Delete ${name}:${tag}`}
            onClick={() => askToRemove("tag", `${name}:${tag}`, `${id}:${tag}`, all.length === 1 ? leave : undefined)}
          />
        </>
      ),
    },
  ];
  const actions = template && (
    <Button icon={Trash2} onClick={() => askToRemove("template", name, id, leave)}>
      Delete
    </Button>
  );
  return (
    <Page title={name} above={["/templates", "Templates"]} actions={actions}>
      <Loaded query={query} what="Finding the template">
        {([{ templateID, image, cpuCount, memoryMB, diskSizeMB, stored, storeError, public: isPublic }, tags]) => (
          <>
            <Facts
              of={[
                [
                  "ID",
                  <span key="id" className="mono">
                    {templateID}
                  </span>,
                ],
                ["Image", image],
                ["Size", `${cpuCount} vCPU, ${formatMiB(memoryMB)}, a disk of ${formatMiB(diskSizeMB)}`],
                ["Stored", <Size key="bytes" of={templateID} part="bytes" />],
                ["Not shared", <Size key="own" of={templateID} part="ownBytes" />],
                ["Kept", stored ? "in the store" : (storeError ?? "on its node only")],
                ["Public", isPublic && "yes"],
              ]}
            />
            <Section title="Tags">
              <Table label="Tags" columns={columns} items={tags} keyOf={({ tag }) => tag} />
            </Section>
          </>
        )}
      </Loaded>
    </Page>
  );
}
