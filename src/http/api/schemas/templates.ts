import { type Static, Type } from "@sinclair/typebox";
import { Stage, StageFields } from "../../../template/steps.ts";
import { CpuCount, DiskSizeMB, MemoryMB, Size, Timestamp } from "./common.ts";
import { Durability } from "./storage.ts";

export const BuildState = Type.Union([
  Type.Literal("waiting"),
  Type.Literal("building"),
  Type.Literal("ready"),
  Type.Literal("error"),
]);

export const NewTemplate = Type.Object({
  name: Type.Optional(Type.String({ description: "name or name:tag. It is required, unless alias is given" })),
  alias: Type.Optional(Type.String({ description: "What older clients call the name" })),
  tags: Type.Optional(Type.Array(Type.String(), { maxItems: 100 })),
  cpuCount: Type.Optional(CpuCount),
  memoryMB: Type.Optional(MemoryMB),
  diskSizeMB: Type.Optional(DiskSizeMB),
  minFreeDiskMb: Type.Optional(
    Type.Integer({ minimum: 0, maximum: 1 << 20, description: "Free space that the template must have" }),
  ),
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

export const MAX_STAGES = 100;

export const StartBuild = Type.Object({
  ...StageFields,
  stages: Type.Optional(
    Type.Array(Stage, {
      maxItems: MAX_STAGES,
      description:
        "The stages before the last, which is this object itself. Only those that it needs are built. " +
        "Steps are numbered from 1 through all stages, in order",
    }),
  ),
  dockerfile: Type.Optional(
    Type.Object(
      {
        context: Type.String({ description: "The hash of an uploaded tar of the whole context, plain or gzip" }),
        path: Type.Optional(Type.String({ description: "In the context. By default Dockerfile" })),
        target: Type.Optional(Type.String({ description: "The stage to build. By default the last" })),
        buildArgs: Type.Optional(Type.Record(Type.String(), Type.String())),
      },
      { description: "In place of another origin: a Dockerfile for the server to read. Any steps follow its own" },
    ),
  ),
  secrets: Type.Optional(
    Type.Record(Type.String(), Type.String({ pattern: "^[A-Za-z0-9+/]*={0,2}$" }), {
      description: "For secret mounts, by ID, in base64. They are kept in no layer, and do not count for the cache",
    }),
  ),
  force: Type.Optional(Type.Boolean({ description: "Run every step, even if it is cached" })),
  fromImageRegistry: Type.Optional(
    Type.Object(
      {
        type: Type.String(),
        username: Type.Optional(Type.String()),
        password: Type.Optional(Type.String()),
        serviceAccountJson: Type.Optional(Type.String()),
        awsAccessKeyId: Type.Optional(Type.String()),
        awsSecretAccessKey: Type.Optional(Type.String()),
        awsRegion: Type.Optional(Type.String()),
      },
      { description: "Of type registry, aws or gcp. Used only for the image that the last stage descends from" },
    ),
  ),
  dialect: Type.Optional(
    Type.Union([Type.Literal("e2b"), Type.Literal("docker")], {
      description:
        "e2b, the default: steps run as the account `user`, in a bash login shell. " +
        "docker: as in a Dockerfile, as the image's User or else root, in /bin/sh -c",
    }),
  ),
  startCmd: Type.Optional(Type.String({ description: "A script for bash -l. It is still running in every sandbox" })),
  entrypoint: Type.Optional(
    Type.Union([Type.Array(Type.String()), Type.String()], {
      description: "The Dockerfile's ENTRYPOINT, in exec or shell form. It replaces the image's, and drops its Cmd",
    }),
  ),
  cmd: Type.Optional(
    Type.Union([Type.Array(Type.String()), Type.String()], { description: "The Dockerfile's CMD, likewise" }),
  ),
  startFromImage: Type.Optional(
    Type.Boolean({
      description:
        "Without startCmd, start the entrypoint and cmd, taking the image's where none is given. " +
        "By default they are run only if entrypoint or cmd is given",
    }),
  ),
  readyCmd: Type.Optional(Type.String({ description: "A script that is run until it succeeds, for 10 minutes" })),
  init: Type.Optional(
    Type.Boolean({
      description:
        "Run the image's own init, such as systemd. By default only a build in the e2b dialect does, " +
        "if the image has systemd and the server's setting allows it",
    }),
  ),
});
export type StartBuild = Static<typeof StartBuild>;

export const Upload = Type.Object({
  present: Type.Boolean({ description: "Whether the server has this archive already" }),
  url: Type.String({ description: "PUT the archive here, with no credentials, within an hour" }),
});

export const LogEntry = Type.Object({
  timestamp: Timestamp,
  level: Type.Union([Type.Literal("debug"), Type.Literal("info"), Type.Literal("warn"), Type.Literal("error")]),
  message: Type.String(),
});
export type LogEntry = Static<typeof LogEntry>;

export const BuildLogs = Type.Object({ logs: Type.Array(LogEntry) });

export const BuildStatus = Type.Object({
  templateID: Type.String(),
  buildID: Type.String(),
  status: BuildState,
  logs: Type.Array(Type.String()),
  logEntries: Type.Array(LogEntry, { description: "From logsOffset on. Ask again until it is empty" }),
  reason: Type.Optional(
    Type.Object({
      message: Type.String(),
      step: Type.Optional(Type.String({ description: "base, a step's number from 1, or finalize" })),
    }),
  ),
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
  ...Durability,
  image: Type.Optional(Type.String({ description: "The image that it was built from" })),
  envdVersion: Type.String(),
  createdAt: Timestamp,
  updatedAt: Timestamp,
});
export type Template = Static<typeof Template>;

/** With the further fields that E2B's clients insist on. */
export const ListedTemplate = Type.Object({
  ...Template.properties,
  buildCount: Type.Integer({ description: "The builds that its tags point at" }),
  createdBy: Type.Null({ description: "aenv has no accounts" }),
  lastSpawnedAt: Type.Null({ description: "Not recorded" }),
  spawnCount: Type.Integer({ description: "Not recorded: always 0" }),
});
export type ListedTemplate = Static<typeof ListedTemplate>;

export const TemplateDetail = Type.Object({
  ...ListedTemplate.properties,
  builds: Type.Array(
    Type.Object({
      buildID: Type.String(),
      status: BuildState,
      ...Size,
      envdVersion: Type.String(),
      createdAt: Timestamp,
      updatedAt: Timestamp,
    }),
    { description: "Those that its tags point at" },
  ),
  imageConfig: Type.Object(
    {
      workdir: Type.Optional(Type.String()),
      entrypoint: Type.Array(Type.String()),
      healthcheck: Type.Optional(
        Type.Record(Type.String(), Type.Unknown(), { description: "As in an image's config" }),
      ),
    },
    { description: "What its image says of how a container of it runs, or its Dockerfile if the server read that" },
  ),
});
export type TemplateDetail = Static<typeof TemplateDetail>;

export const BaseImage = Type.Object({
  env: Type.Record(Type.String(), Type.String()),
  onBuild: Type.Array(Type.String(), { description: "Instructions that a Dockerfile runs after its FROM" }),
});

export const TemplateChange = Type.Object({
  public: Type.Optional(Type.Boolean({ description: "Only a label: every caller needs the server's key" })),
});
export const TemplateNames = Type.Object({ names: Type.Array(Type.String()) });
export const TemplateAlias = Type.Object({ templateID: Type.String(), public: Type.Boolean() });

const TagNames = Type.Array(Type.String(), { minItems: 1, maxItems: 100 });
export const NewTags = Type.Object({ target: Type.String({ description: "name or name:tag" }), tags: TagNames });
export const AssignedTags = Type.Object({ buildID: Type.String(), tags: Type.Array(Type.String()) });
export const RemovedTags = Type.Object({ name: Type.String(), tags: TagNames });
export const TemplateTag = Type.Object({ tag: Type.String(), buildID: Type.String(), createdAt: Timestamp });
