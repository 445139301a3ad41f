import { type Static, Type } from "@sinclair/typebox";
import { Timestamp } from "./common.ts";
import { Priority } from "./sandboxes.ts";

const amount = (description: string) =>
  Type.Optional(Type.Integer({ minimum: 0, maximum: Number.MAX_SAFE_INTEGER, description }));

export const Limits = Type.Object({
  maxSandboxes: amount("Of those that are not paused"),
  maxCpus: amount("Those sandboxes' vCPUs"),
  maxMemoryMB: amount("Their configured memory"),
  maxBuilds: amount("That run or wait at once"),
  maxStoredBytes: amount("Beyond this, nothing new is stored. Sandboxes can still pause and resume"),
  maxPriority: Type.Optional(Priority),
});

export const NewProject = Type.Object({
  name: Type.String({ pattern: "^[a-zA-Z0-9][a-zA-Z0-9-]*$", maxLength: 64 }),
  ...Limits.properties,
});

export const Project = Type.Object({
  name: Type.String(),
  createdAt: Timestamp,
  ...Limits.properties,
  used: Type.Object(
    {
      sandboxes: Type.Integer(),
      cpus: Type.Integer(),
      memoryMB: Type.Integer(),
      builds: Type.Integer(),
      storedBytes: Type.Number(),
    },
    { description: "What counts against those limits now" },
  ),
});
export type Project = Static<typeof Project>;

export const UsageQuery = Type.Object({
  by: Type.Optional(
    Type.String({
      pattern: "^(project|key|hour|metadata\\..+)$",
      description: "project, key, metadata.KEY or hour, which has no storedBytes. By default project",
    }),
  ),
  project: Type.Optional(Type.String()),
  key: Type.Optional(Type.String()),
  metadata: Type.Optional(Type.String({ description: "A form-encoded set of pairs that must all match" })),
  since: Type.Optional(Timestamp),
  until: Type.Optional(Timestamp),
});

export const UsageTotals = Type.Object({
  group: Type.String({ description: "The project, key, value or hour. Empty for what has none" }),
  sandboxes: Type.Integer(),
  cpuSeconds: Type.Number({ description: "What their VMMs took of the host's CPUs" }),
  memoryGiBSeconds: Type.Number({ description: "Their configured memory, for as long as they ran" }),
  sandboxHours: Type.Number({ description: "How long they ran" }),
  storedBytes: Type.Number({ description: "As of now" }),
});
export type UsageTotals = Static<typeof UsageTotals>;
