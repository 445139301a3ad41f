import { type Static, Type } from "@sinclair/typebox";
import { MAX_KEPT_STEPS } from "../../../sandbox/steps.ts";
import { MAX_ENTRIES } from "../../../vm/network/policy.ts";
import { MAX_DRIVES, SPARE_DISKS } from "../../../vm/vmm/vmm.ts";
import { ApiError, CpuCount, DiskSizeMB, MemoryMB, PageQuery, Seconds, Size, StringMap, Timestamp } from "./common.ts";
import { Durability } from "./storage.ts";

const Identity = {
  sandboxID: Type.String(),
  templateID: Type.String(),
  alias: Type.Optional(Type.String()),
  clientID: Type.String(),
  envdVersion: Type.String(),
};

const Access = {
  envdAccessToken: Type.Optional(Type.String()),
  trafficAccessToken: Type.Optional(Type.String()),
  domain: Type.Optional(Type.String()),
};

export const Sandbox = Type.Object({ ...Identity, ...Access });
export type Sandbox = Static<typeof Sandbox>;

const VolumeMounts = Type.Array(
  Type.Object({
    name: Type.String({ minLength: 1 }),
    path: Type.String({ maxLength: 1024 }),
    readOnly: Type.Optional(Type.Boolean({ description: "It never becomes the volume's writer" })),
  }),
  { maxItems: SPARE_DISKS },
);

export const AttachedDrive = Type.Object({
  driveID: Type.Optional(Type.String({ pattern: "^[\\w-][\\w.-]*$", maxLength: 64 })),
  source: Type.Object({ image: Type.String({ minLength: 1 }) }),
  readOnly: Type.Optional(Type.Boolean({ description: "True unless set" })),
  mountPath: Type.Optional(Type.String({ maxLength: 1024, description: "/mnt/<driveID> unless set" })),
  subPath: Type.Optional(Type.String({ maxLength: 1024, description: "The folder of the image to show" })),
  diskSizeMB: Type.Optional(DiskSizeMB),
});
export type AttachedDrive = Static<typeof AttachedDrive>;

export const MountedDrive = Type.Object({
  driveID: Type.Optional(Type.String()),
  source: Type.Object({ image: Type.String(), digest: Type.String() }),
  readOnly: Type.Boolean(),
  mountPath: Type.String(),
  subPath: Type.String(),
  diskSizeMB: Type.Integer(),
});
export type MountedDrive = Static<typeof MountedDrive>;

export const Priority = Type.Union([Type.Literal("high"), Type.Literal("normal"), Type.Literal("low")], {
  description: "high, normal or low: its share of the CPUs while all are busy",
});
const rate = (maximum: number, description: string) =>
  Type.Optional(Type.Integer({ minimum: 1, maximum, description }));

export const TreatmentFields = {
  priority: Type.Optional(Priority),
  diskMBps: rate(100_000, "The most MiB that each of its disks reads and writes in a second"),
  diskIops: rate(10_000_000, "The most requests that each of its disks serves in a second"),
  networkMBps: rate(4000, "The most MiB that it sends out in a second, and that it receives"),
  history: Type.Optional(Type.Boolean({ description: "If false, no history is kept" })),
  keepSteps: Type.Optional(
    Type.Integer({
      minimum: 0,
      maximum: MAX_KEPT_STEPS,
      description: "Capture it after each command, and keep this many",
    }),
  ),
};

export const ExtensionParams = Type.Record(Type.String({ pattern: "^[\\s\\S]*$" }), Type.Unknown());

export const ParentFields = {
  kind: Type.Union([Type.Literal("template"), Type.Literal("snapshot"), Type.Literal("sandbox")]),
  id: Type.String(),
};

export const Progress = {
  origin: Type.Optional(
    Type.Object(
      {
        ...ParentFields,
        step: Type.Optional(Type.Integer({ description: "Of a fork: its parent's last step before it" })),
      },
      { description: "What it was started or forked from" },
    ),
  ),
  steps: Type.Optional(Type.Integer({ description: "How many commands its history has, inherited ones too" })),
  exitCode: Type.Optional(
    Type.Integer({ description: "Of the last that ended. A signal counts as 128 and its number" }),
  ),
};

export const ListedSandbox = Type.Object({
  ...Identity,
  ...Size,
  ...Durability,
  nodeID: Type.String({ description: "The node that has it" }),
  project: Type.Optional(Type.String()),
  startedAt: Timestamp,
  endAt: Timestamp,
  state: Type.Union([Type.Literal("running"), Type.Literal("paused")]),
  unresponsiveSince: Type.Optional(
    Type.String({ description: "It runs, and since this time its guest has not answered" }),
  ),
  metadata: StringMap,
  parent: Type.Optional(
    Type.Object(ParentFields, { description: "What it was started, forked or last rolled back from" }),
  ),
  ...Progress,
  volumeMounts: Type.Optional(VolumeMounts),
  pausedRetentionSeconds: Type.Null({ description: "A paused sandbox is kept until it is deleted" }),
  expiresAt: Type.Null(),
});
export type ListedSandbox = Static<typeof ListedSandbox>;

const Destinations = Type.Optional(
  Type.Array(Type.String({ maxLength: 300 }), {
    maxItems: MAX_ENTRIES,
    description: "Addresses, CIDR ranges and domains. What is allowed wins over what is denied",
  }),
);
const Egress = { allowOut: Destinations, denyOut: Destinations };
const Internet = Type.Optional(Type.Boolean({ description: "If false, it is as if denyOut had 0.0.0.0/0" }));

export const NetworkUpdate = Type.Object({ ...Egress, allow_internet_access: Internet });
export type NetworkUpdate = Static<typeof NetworkUpdate>;

export const Network = Type.Object({
  ...Egress,
  allowPublicTraffic: Type.Optional(Type.Boolean({ description: "If false, its ports need the traffic token" })),
  maskRequestHost: Type.Optional(
    Type.String({ pattern: "^[\\w.:{$}\\[\\]-]{1,255}$", description: "The Host that its ports see" }),
  ),
  exposeLocalhostPorts: Type.Optional(Type.Literal(true, { description: "Loopback ports are always reachable" })),
  httpsPorts: Type.Optional(Type.Array(Type.Integer({ minimum: 1, maximum: 65535 }), { maxItems: 256 })),
});

const Fixed = Type.Optional(Type.Integer({ description: "Must be what it has already" }));
const SameSize = { cpuCount: Fixed, memoryMB: Fixed, diskSizeMB: Fixed };

export const Memory = Type.Optional(
  Type.Boolean({ description: "If false, only files are kept, and the guest boots again" }),
);

export const SandboxDetail = Type.Object({
  ...ListedSandbox.properties,
  ...Access,
  ...TreatmentFields,
  allowInternetAccess: Type.Boolean(),
  attachedDrives: Type.Optional(Type.Array(MountedDrive)),
  recovered: Type.Optional(
    Type.Object(
      { fromNode: Type.String(), capturedAt: Type.String() },
      { description: "Its node was lost, with all that it did after this capture" },
    ),
  ),
  checkpointAt: Type.Optional(Type.String({ description: "When its newest capture was taken, once that is stored" })),
  dormant: Type.Boolean({
    description: "It was paused for idleness or for memory. It still expires, and traffic wakes it",
  }),
  network: Type.Optional(Network),
  interruption: Type.Optional(Type.String({ description: "Why it is paused at its last capture, if nobody asked" })),
  lifecycle: Type.Object({
    onTimeout: Type.Union([Type.Literal("kill"), Type.Literal("pause")]),
    autoResume: Type.Boolean(),
  }),
});
export type SandboxDetail = Static<typeof SandboxDetail>;

export const NewSandbox = Type.Object({
  templateID: Type.String({ minLength: 1, description: "A template's or snapshot's ID, name or name:tag" }),
  timeout: Type.Optional(Seconds),
  autoPause: Type.Optional(Type.Boolean({ description: "Pause when the timeout ends, instead of deleting" })),
  cpuCount: Type.Optional(Type.Integer({ description: "If not the template's. From 1 to 32" })),
  memoryMB: Type.Optional(Type.Integer({ description: "If not the template's. From 128 to 1048576" })),
  diskSizeMB: Fixed,
  attachedDrives: Type.Optional(Type.Array(AttachedDrive, { maxItems: SPARE_DISKS })),
  idleTimeout: Type.Optional(
    Type.Integer({ ...Seconds, description: "Pause it after this many quiet seconds, until traffic" }),
  ),
  autoPauseMemory: Memory,
  autoResume: Type.Optional(Type.Object({ enabled: Type.Boolean({ description: "Traffic resumes it" }) })),
  allow_internet_access: Internet,
  allowInternetAccess: Internet,
  network: Type.Optional(Network),
  secure: Type.Optional(Type.Boolean({ description: "Commands and files need the access token. True unless set" })),
  metadata: Type.Optional(StringMap),
  envVars: Type.Optional(StringMap),
  volumeMounts: Type.Optional(VolumeMounts),
  ...TreatmentFields,
  customExtensionParams: Type.Optional(ExtensionParams),
});
export type NewSandbox = Static<typeof NewSandbox>;

export const NewColdSandbox = Type.Object({
  ...Type.Omit(NewSandbox, ["templateID"]).properties,
  image: Type.String({ minLength: 1, description: "An OCI image" }),
  cpuCount: Type.Optional(CpuCount),
  memoryMB: Type.Optional(MemoryMB),
  diskSizeMB: Type.Optional(DiskSizeMB),
  attachedDrives: Type.Optional(Type.Array(AttachedDrive, { maxItems: MAX_DRIVES })),
});

export const SandboxQuery = Type.Object({
  ...PageQuery,
  metadata: Type.Optional(Type.String({ description: "A form-encoded set of pairs that must all match" })),
  state: Type.Optional(Type.String({ description: "running, paused, or both with a comma" })),
  template: Type.Optional(Type.String()),
  startedAfter: Type.Optional(Timestamp),
  idPrefix: Type.Optional(Type.String({ description: "Only those whose ID starts with this" })),
  sandboxIDs: Type.Optional(
    Type.String({ maxLength: 2100, description: "Only these, up to 100, with commas between them" }),
  ),
  order: Type.Optional(Type.Union([Type.Literal("asc"), Type.Literal("desc")])),
});
export type SandboxQuery = Static<typeof SandboxQuery>;

export const ConnectRequest = Type.Object({ timeout: Type.Optional(Seconds), memory: Memory, ...SameSize });
export type ConnectRequest = Static<typeof ConnectRequest>;

export const ResumeRequest = Type.Object({ ...ConnectRequest.properties, autoPause: Type.Optional(Type.Boolean()) });

export const PauseRequest = Type.Object({
  memory: Memory,
  warm: Type.Optional(
    Type.Boolean({ description: "Keep its stopped VM for a while, for a quick resume. True unless set" }),
  ),
  requireHealthyGuest: Type.Optional(Type.Boolean({ description: "Fail if the guest does not answer" })),
});

export const TimeoutRequest = Type.Object({ timeout: Seconds });

export const RefreshRequest = Type.Object({ duration: Type.Optional(Type.Integer({ minimum: 0, maximum: 3600 })) });

const MAX_FORKS = 100;
const ChildSettings = { metadata: Type.Optional(StringMap), envVars: Type.Optional(StringMap), ...TreatmentFields };

export const ForkRequest = Type.Object({
  count: Type.Optional(Type.Integer({ minimum: 1, maximum: MAX_FORKS })),
  atStep: Type.Optional(
    Type.Integer({ minimum: 1, description: "From the capture after this step. It needs keepSteps" }),
  ),
  timeout: Type.Optional(Seconds),
  ...SameSize,
  ...ChildSettings,
  children: Type.Optional(
    Type.Array(Type.Object(ChildSettings), {
      minItems: 1,
      maxItems: MAX_FORKS,
      description:
        "One for each child, in the order of the answer. Its pairs go over the request's, and those over the parent's",
    }),
  ),
});
export type ForkRequest = Static<typeof ForkRequest>;

/** Children start independently, so each has one of the two. */
export const ForkResult = Type.Object({ sandbox: Type.Optional(Sandbox), error: Type.Optional(ApiError) });
