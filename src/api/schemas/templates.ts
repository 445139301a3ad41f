import { type Static, Type } from "@sinclair/typebox";
import { CpuCount, DiskSizeMB, MemoryMB, Size, Timestamp } from "./common.ts";

export const BuildState = Type.Union([
  Type.Literal("waiting"),
  Type.Literal("building"),
  Type.Literal("ready"),
  Type.Literal("error"),
]);
export type BuildState = Static<typeof BuildState>;

export const NewTemplate = Type.Object({
  name: Type.String({ description: "name or name:tag" }),
  tags: Type.Optional(Type.Array(Type.String(), { maxItems: 100 })),
  cpuCount: Type.Optional(CpuCount),
  memoryMB: Type.Optional(MemoryMB),
  diskSizeMB: Type.Optional(DiskSizeMB),
});
export type NewTemplate = Static<typeof NewTemplate>;

export const RequestedBuild = Type.Object({
  templateID: Type.String(),
  buildID: Type.String(),
  public: Type.Boolean(),
  names: Type.Array(Type.String()),
  tags: Type.Array(Type.String()),
  aliases: Type.Array(Type.String()),
});
export type RequestedBuild = Static<typeof RequestedBuild>;

export const Step = Type.Object({
  type: Type.String({ description: "RUN, COPY, ENV, WORKDIR or USER" }),
  args: Type.Optional(Type.Array(Type.String())),
  force: Type.Optional(Type.Boolean({ description: "Run this step, and all after it, even if it is cached" })),
  filesHash: Type.Optional(Type.String({ description: "Names the uploaded archive that a COPY takes its files from" })),
});
export type Step = Static<typeof Step>;

export const StartBuild = Type.Object({
  fromImage: Type.Optional(Type.String()),
  fromTemplate: Type.Optional(Type.String()),
  steps: Type.Optional(Type.Array(Step, { maxItems: 1000 })),
  force: Type.Optional(Type.Boolean()),
  fromImageRegistry: Type.Optional(
    Type.Object({
      type: Type.String(),
      username: Type.Optional(Type.String()),
      password: Type.Optional(Type.String()),
    }),
  ),
  dialect: Type.Optional(
    Type.Union([Type.Literal("e2b"), Type.Literal("docker")], {
      description: "Who runs commands: the account `user` (e2b, the default), or the image's User, else root (docker)",
    }),
  ),
  startCmd: Type.Optional(Type.String()),
  readyCmd: Type.Optional(Type.String()),
});
export type StartBuild = Static<typeof StartBuild>;

export const LogEntry = Type.Object({
  timestamp: Timestamp,
  level: Type.Union([Type.Literal("debug"), Type.Literal("info"), Type.Literal("warn"), Type.Literal("error")]),
  message: Type.String(),
});
export type LogEntry = Static<typeof LogEntry>;

export const BuildStatus = Type.Object({
  templateID: Type.String(),
  buildID: Type.String(),
  status: BuildState,
  logs: Type.Array(Type.String()),
  logEntries: Type.Array(LogEntry, { description: "From logsOffset on. Ask again until it is empty" }),
  reason: Type.Optional(Type.Object({ message: Type.String(), step: Type.Optional(Type.String()) })),
});
export type BuildStatus = Static<typeof BuildStatus>;

export const Template = Type.Object({
  templateID: Type.String(),
  buildID: Type.String(),
  buildStatus: BuildState,
  names: Type.Array(Type.String()),
  aliases: Type.Array(Type.String()),
  public: Type.Boolean(),
  ...Size,
  image: Type.Optional(Type.String({ description: "The image that it was built from" })),
  envdVersion: Type.String(),
  createdAt: Timestamp,
  updatedAt: Timestamp,
});
export type Template = Static<typeof Template>;
