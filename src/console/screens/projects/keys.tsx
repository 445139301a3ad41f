import { useQuery } from "@tanstack/react-query";
import { Plus } from "lucide-react";
import type { ReactNode } from "react";
import type { ListedKey } from "../../../http/api/schemas/keys.ts";
import { api } from "../../data/api.ts";
import { reload } from "../../data/queries.ts";
import { Ago } from "../../ui/badges.tsx";
import { ask, Choice, Field } from "../../ui/dialog.tsx";
import { Button, Empty, Loaded, Section } from "../../ui/layout.tsx";
import { type Column, Table } from "../../ui/table.tsx";
import { useProjects } from "./quotas.tsx";

function askForKey(projects: string[]): void {
  ask({
    title: "Create a key",
    body: (
      <>
        <Field label="Name" name="name" required hint="Whom or what it is for" />
        <Choice
          label="Project"
          name="project"
          options={[...projects.map((name): [string, string] => [name, name]), ["", "All projects"]]}
        />
      </>
    ),
    verb: "Create",
    async run({ name = "", project }): Promise<void> {
      const { key } = await api.post("/api-keys", { body: { name, project } });
      await reload("keys");
      const body = (
        <Field
          label="Key"
          readOnly
          value={key}
          onFocus={({ target }) => target.select()}
          hint="Copy it now. The server cannot show it again."
        />
      );
      ask({ title: `The key ${name}`, body });
    },
  });
}

function askToRevoke({ id, name }: ListedKey): void {
  ask({
    title: `Revoke the key ${name}?`,
    body: <p>Every program and browser that uses it is refused from now on. Its sandboxes keep running.</p>,
    verb: "Revoke",
    danger: true,
    run: () => api.delete("/api-keys/:id", { params: { id } }).then(() => reload("keys")),
  });
}

const COLUMNS: Column<ListedKey>[] = [
  { title: "Name", width: "1fr", cell: ({ name }) => <strong>{name}</strong> },
  { title: "Project", width: "1fr", cell: ({ project }) => project ?? <span className="muted">All projects</span> },
  { title: "Key", width: "1fr", cell: ({ prefix }) => <span className="mono">{prefix}…</span> },
  { title: "Created", width: 90, align: "end", cell: ({ createdAt }) => <Ago time={createdAt} /> },
  {
    title: "Actions",
    header: null,
    width: 92,
    align: "end",
    cell: (key) => (
      <Button aria-label={`Revoke ${key.name}`} onClick={() => askToRevoke(key)}>
        Revoke
      </Button>
    ),
  },
];

export function Keys(): ReactNode {
  const query = useQuery({ queryKey: ["keys"], queryFn: () => api.get("/api-keys") });
  const projects = useProjects().data?.map(({ name }) => name) ?? [];
  return (
    <Section
      title="Keys"
      actions={
        <Button icon={Plus} onClick={() => askForKey(projects)}>
          Create a key
        </Button>
      }
    >
      <Loaded query={query} what="Listing keys">
        {(keys) =>
          keys.length > 0 ? (
            <Table label="Keys" columns={COLUMNS} items={keys} keyOf={({ id }) => id} />
          ) : (
            <Empty title="There are no named keys">
              Give each person or job one, so that histories and usage name them.
            </Empty>
          )
        }
      </Loaded>
    </Section>
  );
}
