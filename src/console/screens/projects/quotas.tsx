import { useQuery } from "@tanstack/react-query";
import { Pencil, Trash2 } from "lucide-react";
import type { ReactNode } from "react";
import type { Project } from "../../../http/api/schemas/projects.ts";
import { api } from "../../data/api.ts";
import { reload, useIdentity } from "../../data/queries.ts";
import { Gauge } from "../../ui/badges.tsx";
import { ask, Choice, Field, numberOf } from "../../ui/dialog.tsx";
import { formatBytes, formatCount, formatMiB } from "../../ui/format.ts";
import { Button, Empty, Loaded } from "../../ui/layout.tsx";
import { type Column, Table } from "../../ui/table.tsx";

/** `scale` is the API's units in one of the form's. */
const QUOTAS = [
  { title: "Sandboxes", limit: "maxSandboxes", used: "sandboxes", show: formatCount, scale: 1 },
  { title: "vCPUs", limit: "maxCpus", used: "cpus", show: formatCount, scale: 1 },
  { title: "Memory", limit: "maxMemoryMB", used: "memoryMB", show: formatMiB, scale: 2 ** 10 },
  { title: "Builds", limit: "maxBuilds", used: "builds", show: formatCount, scale: 1 },
  { title: "Stored", limit: "maxStoredBytes", used: "storedBytes", show: formatBytes, scale: 2 ** 30 },
] as const;

export function useProjects() {
  return useQuery({ queryKey: ["projects"], queryFn: () => api.get("/projects"), refetchInterval: 5000 });
}

/** Without a project, it creates one. */
export function askForLimits(project?: Project): void {
  ask({
    title: project ? `The quotas of ${project.name}` : "Create a project",
    body: (
      <>
        {!project && <Field label="Name" name="name" required />}
        <div className="fields">
          {QUOTAS.map(({ title, limit, scale }) => {
            const now = project?.[limit];
            return (
              <Field
                key={limit}
                label={scale > 1 ? `${title}, GiB` : title}
                name={limit}
                type="number"
                min={0}
                step={scale > 1 ? "any" : 1}
                placeholder="No limit"
                defaultValue={now && now / scale}
              />
            );
          })}
          <Choice
            label="Highest priority"
            name="priority"
            value={project?.maxPriority}
            options={[
              ["", "Not set"],
              ["high", "High"],
              ["normal", "Normal"],
              ["low", "Low"],
            ]}
          />
        </div>
      </>
    ),
    verb: project ? "Save" : "Create",
    async run({ name = "", priority, ...answers }): Promise<void> {
      const amounts = Object.fromEntries(QUOTAS.map(({ limit, scale }) => [limit, numberOf(answers[limit], scale)]));
      const body = { ...amounts, maxPriority: priority as Project["maxPriority"] };
      await (project
        ? api.put("/projects/:name", { params: { name: project.name }, body })
        : api.post("/projects", { body: { ...body, name } }));
      await reload("projects");
    },
  });
}

function askToDelete({ name }: Project): void {
  ask({
    title: `Delete the project ${name}?`,
    body: <p>Its quotas are removed. What it made stays, for the operator. Its keys must be revoked first.</p>,
    verb: "Delete",
    danger: true,
    run: () => api.delete("/projects/:name", { params: { name } }).then(() => reload("projects")),
  });
}

export function Quotas(): ReactNode {
  const mayChange = useIdentity().data?.role === "server";
  const actions = (project: Project): ReactNode => (
    <>
      <Button icon={Pencil} label={`Change ${project.name}`} onClick={() => askForLimits(project)} />
      <Button icon={Trash2} label={`Delete ${project.name}`} onClick={() => askToDelete(project)} />
    </>
  );
  const columns: Column<Project>[] = [
    { title: "Project", width: "1fr", cell: ({ name }) => <strong>{name}</strong> },
    ...QUOTAS.map(({ title, limit, used, show, scale }) => ({
      title,
      width: scale > 1 ? "1.4fr" : "1fr",
      cell: (project: Project) => <Gauge used={project.used[used]} limit={project[limit]} show={show} />,
    })),
    ...(mayChange ? [{ title: "Actions", header: null, width: 78, align: "end" as const, cell: actions }] : []),
  ];
  return (
    <Loaded query={useProjects()} what="Listing projects">
      {(projects) =>
        projects.length > 0 ? (
          <Table label="Projects" columns={columns} items={projects} keyOf={({ name }) => name} />
        ) : (
          <Empty title="There are no projects">A project gives a team its own keys, quotas and names.</Empty>
        )
      }
    </Loaded>
  );
}
