import type { CommandDef } from "citty";
import type { Command } from "./parse/definition.ts";

type Loader = () => Promise<Command>;

function lazy(load: () => Promise<{ default: unknown }>): Loader {
  return async () => (await load()).default as Command;
}

export const root: CommandDef = {
  meta: { name: "aenv", description: "Linux microVM sandboxes that pause, resume and fork" },
  subCommands: {
    serve: lazy(() => import("./commands/serve.ts")),
    doctor: lazy(() => import("./commands/doctor.ts")),
    "storage-daemon": lazy(() => import("./commands/storage-daemon.ts")),
  },
};
