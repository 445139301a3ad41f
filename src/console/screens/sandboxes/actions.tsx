/** What can be done to sandboxes, from a list or from one's own page. */
import { useQuery } from "@tanstack/react-query";
import { type ReactNode, useId } from "react";
import { navigate } from "wouter/use-browser-location";
import { Semaphore } from "../../../base/async.ts";
import { AenvError, messageOf } from "../../../base/errors.ts";
import { api } from "../../data/api.ts";
import { fleet } from "../../data/fleet.ts";
import { reload } from "../../data/queries.ts";
import { pairsOf } from "../../data/rows.ts";
import { ask, Field, Names, numberOf } from "../../ui/dialog.tsx";
import { plural } from "../../ui/format.ts";
import { attempt, tell } from "../../ui/notices.tsx";

/** It leaves two of a browser's six connections for the events and the lists. */
const AT_ONCE = 4;
const LIFE_MINUTES = 15;

function lifeField(): ReactNode {
  return <Field label="Minutes to live" name="minutes" type="number" min={1} required defaultValue={LIFE_MINUTES} />;
}

function forEach(
  ids: string[],
  [doing, done]: [string, string],
  work: (id: string) => Promise<unknown>,
): Promise<void> {
  const subject = ids.length === 1 ? `${ids[0]}` : plural(ids.length, "sandbox", "sandboxes");
  return attempt(`${doing} ${subject}`, async (progress) => {
    const limit = new Semaphore(AT_ONCE);
    let finished = 0;
    const one = (id: string): Promise<unknown> =>
      work(id).finally(() => {
        fleet.touch([id]);
        progress(`${++finished} done`);
      });
    const results = await Promise.allSettled(ids.map((id) => limit.run(() => one(id))));
    await reload("sandbox");
    const failures = results.filter((result) => result.status === "rejected");
    if (!failures[0]) return `${done} ${subject}`;
    const share = ids.length > 1 ? `${failures.length} of them did not work. The first: ` : "";
    throw new AenvError("internal", share + messageOf(failures[0].reason));
  });
}

export function pause(ids: string[]): Promise<void> {
  return forEach(ids, ["Pausing", "Paused"], (id) => api.act("/sandboxes/:id/pause", { params: { id }, body: {} }));
}

export function resume(ids: string[]): Promise<void> {
  const body = { timeout: LIFE_MINUTES * 60 };
  return forEach(ids, ["Resuming", "Resumed"], (id) => api.post("/sandboxes/:id/connect", { params: { id }, body }));
}

export function askToDelete(ids: string[], onBegun?: () => void): void {
  ask({
    title: `Delete ${plural(ids.length, "sandbox", "sandboxes")}?`,
    body: (
      <>
        <Names of={ids} />
        <p>Processes, files and the captures of steps are removed for good. Histories, snapshots and forks stay.</p>
      </>
    ),
    verb: "Delete",
    danger: true,
    async run(): Promise<void> {
      onBegun?.();
      void forEach(ids, ["Deleting", "Deleted"], (id) => api.delete("/sandboxes/:id", { params: { id } }));
    },
  });
}

/** It suggests the newest names, and takes any. */
function NameField(props: { label: string; value?: string; hint: string; of: () => Promise<string[]> }): ReactNode {
  const [id, { data = [] }] = [useId(), useQuery({ queryKey: ["names", props.label], queryFn: props.of, gcTime: 0 })];
  return (
    <Field label={props.label} name="source" required list={id} defaultValue={props.value} hint={props.hint}>
      <datalist id={id}>
        {data.map((name) => (
          <option key={name} value={name} />
        ))}
      </datalist>
    </Field>
  );
}

export function askToCreate(template = "base"): void {
  const names = async (): Promise<string[]> => (await api.get("/v2/templates")).flatMap((each) => each.names);
  ask({
    title: "Create a sandbox",
    body: (
      <>
        <NameField label="Template" value={template} hint="A template, a snapshot or an image" of={names} />
        <Field label="Metadata" name="metadata" placeholder="job=7, task=parse" />
        {lifeField()}
        <Field
          label="Steps to keep"
          name="keep"
          type="number"
          min={0}
          max={1000}
          defaultValue={10}
          hint="It can be forked after each of its last so many commands"
        />
      </>
    ),
    verb: "Create",
    async run({ source = "", metadata = "", minutes, keep }): Promise<void> {
      const pairs = Object.fromEntries(pairsOf(metadata).map(([key, value = ""]) => [key, value]));
      const body = { templateID: source, metadata: pairs, timeout: numberOf(minutes, 60), keepSteps: numberOf(keep) };
      navigate(`/console/sandboxes/${(await api.post("/v2/sandboxes", { body })).sandboxID}`);
    },
  });
}

async function fork(
  id: string,
  body: { atStep?: number; count?: number; timeout?: number; keepSteps?: number },
): Promise<string[]> {
  const results = await api.post("/sandboxes/:id/fork", { params: { id }, body });
  const ids = results.flatMap(({ sandbox }) => sandbox?.sandboxID ?? []);
  const failure = results.find(({ error }) => error)?.error?.message;
  if (failure && ids.length === 0) throw new AenvError("internal", failure);
  if (failure) tell(`Only ${ids.length} of ${results.length} forks started. ${failure}`, "bad");
  return ids;
}

export function askToFork(id: string, atStep?: number): void {
  ask({
    title: atStep ? `Fork from step ${atStep}` : "Fork the sandbox",
    body: (
      <>
        <p>
          Each fork has the processes and files that {id} {atStep ? `had after step ${atStep}` : "has now"}.
        </p>
        <Field label="Forks" name="count" type="number" min={1} max={100} required defaultValue={1} />
        {lifeField()}
      </>
    ),
    verb: "Fork",
    async run({ count, minutes }): Promise<void> {
      const ids = await fork(id, { atStep, count: numberOf(count), timeout: numberOf(minutes, 60) });
      navigate(ids.length === 1 ? `/console/sandboxes/${ids[0]}` : `/console/lineage/${id}`);
    },
  });
}

/** In a fork, so that the rollout stays as it was. */
export function openShellAt(id: string, atStep: number): Promise<void> {
  return attempt(`Forking from step ${atStep}`, async () => {
    const [child] = await fork(id, { atStep, timeout: LIFE_MINUTES * 60, keepSteps: 0 });
    navigate(`/console/sandboxes/${child}/terminal`, { state: { startsShell: true } });
    return `This is a fork of ${id}, as it was after step ${atStep}`;
  });
}

export function askToSnapshot(id: string): void {
  ask({
    title: "Take a snapshot",
    body: <Field label="Name" name="name" hint="Optional. A snapshot that has this name already is replaced." />,
    verb: "Take snapshot",
    async run({ name }): Promise<void> {
      const { snapshotID } = await api.post("/sandboxes/:id/snapshots", { params: { id }, body: { name } });
      tell(`Took the snapshot ${snapshotID}`);
      void reload("snapshots");
    },
  });
}

export function askToRollBack(id: string): void {
  const names = async (): Promise<string[]> =>
    (await api.get("/snapshots", { query: { sandboxID: id } })).map(({ snapshotID }) => snapshotID);
  ask({
    title: "Roll back?",
    body: (
      <>
        <p>The present processes and files of {id} are removed for good, and the snapshot's take their place.</p>
        <NameField label="Snapshot" hint="One of its own, or any other snapshot or template" of={names} />
      </>
    ),
    verb: "Roll back",
    danger: true,
    async run({ source = "" }): Promise<void> {
      await api.post("/sandboxes/:id/rollback", { params: { id }, body: { snapshotID: source } });
      tell(`Rolled back to ${source}`);
      void reload("sandbox");
    },
  });
}
