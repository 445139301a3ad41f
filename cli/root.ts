import type { CommandDef } from "citty";
import type { Command } from "./parse/definition.ts";

type Loader = () => Promise<Command>;

function lazy(load: () => Promise<{ default: unknown }>): Loader {
  return async () => (await load()).default as Command;
}

// A second name for the same loader is an alias.
const connect: Loader = lazy(() => import("./commands/connect.ts"));
const list: Loader = lazy(() => import("./commands/list.ts"));
const remove: Loader = lazy(() => import("./commands/delete.ts"));
const snapshot: Loader = lazy(() => import("./commands/snapshot.ts"));
const template: Loader = lazy(() => import("./commands/template.ts"));
const volume: Loader = lazy(() => import("./commands/volume.ts"));

export const root: CommandDef = {
  meta: { name: "aenv", description: "Linux microVM sandboxes that pause, resume and fork" },
  subCommands: {
    auth: lazy(() => import("./commands/auth.ts")),
    pull: lazy(() => import("./commands/pull.ts")),
    build: lazy(() => import("./commands/build.ts")),
    warm: lazy(() => import("./commands/warm.ts")),
    start: lazy(() => import("./commands/start.ts")),
    connect,
    cn: connect,
    exec: lazy(() => import("./commands/exec.ts")),
    attach: lazy(() => import("./commands/attach.ts")),
    upload: lazy(() => import("./commands/upload.ts")),
    download: lazy(() => import("./commands/download.ts")),
    list,
    ls: list,
    logs: lazy(() => import("./commands/logs.ts")),
    history: lazy(() => import("./commands/history.ts")),
    diff: lazy(() => import("./commands/diff.ts")),
    events: lazy(() => import("./commands/events.ts")),
    pause: lazy(() => import("./commands/pause.ts")),
    resume: lazy(() => import("./commands/resume.ts")),
    timeout: lazy(() => import("./commands/timeout.ts")),
    fork: lazy(() => import("./commands/fork.ts")),
    rollback: lazy(() => import("./commands/rollback.ts")),
    tree: lazy(() => import("./commands/tree.ts")),
    delete: remove,
    rm: remove,
    snapshot,
    snap: snapshot,
    template,
    templates: template,
    volume,
    volumes: volume,
    key: lazy(() => import("./commands/key.ts")),
    project: lazy(() => import("./commands/project.ts")),
    usage: lazy(() => import("./commands/usage.ts")),
    bench: lazy(() => import("./commands/bench.ts")),
    console: lazy(() => import("./commands/console.ts")),
    top: lazy(() => import("./commands/top.ts")),
    nodes: lazy(() => import("./commands/nodes.ts")),
    df: lazy(() => import("./commands/df.ts")),
    drain: lazy(() => import("./commands/drain.ts")),
    recover: lazy(() => import("./commands/recover.ts")),
    backup: lazy(() => import("./commands/backup.ts")),
    restore: lazy(() => import("./commands/restore.ts")),
    completion: lazy(() => import("./commands/completion.ts")),
    __complete: lazy(() => import("./commands/complete.ts")),
    serve: lazy(() => import("./commands/serve.ts")),
    doctor: lazy(() => import("./commands/doctor.ts")),
    "fence-watchdog": lazy(() => import("./commands/fence-watchdog.ts")),
    "storage-daemon": lazy(() => import("./commands/storage-daemon.ts")),
  },
};
