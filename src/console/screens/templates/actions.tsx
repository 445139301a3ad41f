import { navigate } from "wouter/use-browser-location";
import { api } from "../../data/api.ts";
import { reload } from "../../data/queries.ts";
import { ask, Field, numberOf } from "../../ui/dialog.tsx";
import { tell } from "../../ui/notices.tsx";

export function askToPull(): void {
  ask({
    title: "Pull an image",
    body: (
      <>
        <Field label="Image" name="image" required placeholder="python:3.12-slim" />
        <Field label="Name" name="name" hint="By default the image's. A template of that name is replaced." />
        <div className="fields">
          <Field label="vCPUs" name="cpus" type="number" min={1} max={32} placeholder="Default" />
          <Field label="Memory, MiB" name="memory" type="number" min={128} placeholder="Default" />
        </div>
      </>
    ),
    verb: "Pull",
    async run({ image = "", name = nameOf(image), cpus, memory }): Promise<void> {
      const { templateID: id, buildID: buildId } = await api.post("/v3/templates", {
        body: { name, cpuCount: numberOf(cpus), memoryMB: numberOf(memory) },
      });
      await api.act("/v2/templates/:id/builds/:buildId", {
        params: { id, buildId },
        body: { fromImage: image, dialect: "docker" },
      });
      navigate(`/console/builds/${id}/${buildId}`);
    },
  });
}

function nameOf(image: string): string {
  const [name = ""] = image.split("@")[0]?.split("/").at(-1)?.split(":") ?? [];
  return name.toLowerCase().replace(/[^a-z0-9_-]/g, "-");
}

const LOSSES = {
  template: "All of its tags go, and it can no longer be started. Its sandboxes carry on.",
  snapshot: "It can no longer be started or rolled back to. Its sandboxes carry on.",
  tag: "It can no longer be started by that tag. A template goes with its last tag.",
  volume: "All of its files are removed for good.",
};

export function askToRemove(kind: keyof typeof LOSSES, name: string, id: string, after?: () => void): void {
  ask({
    title: `Delete the ${kind} ${name}?`,
    body: <p>{LOSSES[kind]}</p>,
    verb: "Delete",
    danger: true,
    async run(): Promise<void> {
      await api.delete(kind === "volume" ? "/volumes/:id" : "/templates/:id", { params: { id } });
      tell(`Deleted the ${kind} ${name}`);
      after?.();
      await reload("templates", "snapshots", "volumes");
    },
  });
}
