import { type Static, Type } from "@sinclair/typebox";

export const NodeDisk = Type.Object({
  mountPoint: Type.String(),
  device: Type.String(),
  filesystemType: Type.String(),
  usedBytes: Type.Number(),
  totalBytes: Type.Number(),
});

const Times = (description: string) =>
  Type.Optional(Type.Object({ count: Type.Integer(), medianMs: Type.Number(), p95Ms: Type.Number() }, { description }));

const Activity = Type.Object({
  realMemoryBytes: Type.Number({ description: "What its VMMs hold, with shared pages counted once" }),
  startsQueued: Type.Integer(),
  capturesQueued: Type.Integer(),
  starts: Times("Of its last 200 starts from a snapshot and warm resumes"),
  captures: Times("Of its last 200 captures"),
  cache: Type.Optional(Type.Object({ bytes: Type.Number(), limit: Type.Number() })),
  pendingUploads: Type.Integer(),
  storeError: Type.Optional(Type.String()),
});

export const Finding = Type.Object({
  topic: Type.String(),
  level: Type.String({ description: "ok, warn or fail" }),
  text: Type.String(),
  fix: Type.Optional(Type.String()),
});

export const ListedNode = Type.Object({
  id: Type.String(),
  hostname: Type.String(),
  serviceInstanceID: Type.String({ description: "New each time that the server starts" }),
  status: Type.Union([Type.Literal("ready"), Type.Literal("draining")]),
  version: Type.String(),
  vmm: Type.String(),
  machineInfo: Type.Object({
    cpuArchitecture: Type.String(),
    cpuFamily: Type.String(),
    cpuModel: Type.String(),
    cpuModelName: Type.String(),
  }),
  sandboxCount: Type.Integer({ description: "The running ones" }),
  sandboxStartingCount: Type.Integer(),
  sandboxPausedCount: Type.Integer(),
  createSuccesses: Type.Integer({ description: "Guests that this server has started, for any reason" }),
  createFails: Type.Integer(),
  activity: Type.Optional(Activity),
  metrics: Type.Object({
    cpuCount: Type.Integer(),
    cpuPercent: Type.Integer({ description: "Of all CPUs, since the last reading" }),
    allocatedCPU: Type.Integer(),
    allocatedMemoryBytes: Type.Number({ description: "The memory that running guests believe they have" }),
    memoryUsedBytes: Type.Number(),
    memoryTotalBytes: Type.Number(),
    disks: Type.Array(NodeDisk, { description: "The one that holds the home" }),
  }),
});
export type ListedNode = Static<typeof ListedNode>;

export const SandboxUsage = Type.Object({
  sandboxID: Type.String(),
  template: Type.String(),
  cpuCount: Type.Integer(),
  memoryMB: Type.Integer(),
  cpuMs: Type.Number({ description: "The CPU time of its VMM, since it last started" }),
  privateBytes: Type.Number({ description: "The host memory that it shares with no other sandbox" }),
});
export type SandboxUsage = Static<typeof SandboxUsage>;

export const NodeDetail = Type.Object({ ...ListedNode.properties, sandboxes: Type.Array(SandboxUsage) });
