import { type Static, type TSchema, Type } from "@sinclair/typebox";
import { queryInteger, StringMap, Timestamp } from "./common.ts";

import { Progress, SandboxQuery } from "./sandboxes.ts";

export const MAX_HISTORY_PAGE = 1000;
export const MAX_CHANGES = 100_000;
const text = (description: string) => Type.Optional(Type.String({ description }));
const optional = <Schema extends TSchema>(schema: Schema) => Type.Optional(schema);

export const HistoryEntry = Type.Object({
  sandboxID: Type.String(),
  inheritedFrom: text("The ancestor in which it happened"),
  seq: Type.Integer({ description: "It rises, but not by one" }),
  step: Type.Integer({ description: "How many commands had started, with this one" }),
  time: Timestamp,
  type: Type.String({
    description:
      "command, write, mkdir, move, remove, denied, create, fork, rollback, capture, pause, resume, delete or gap",
  }),
  key: text("The name of the API key that asked for it"),
  argv: optional(Type.Array(Type.String())),
  pid: optional(Type.Integer()),
  user: optional(Type.String()),
  cwd: optional(Type.String()),
  variables: optional(Type.Array(Type.String(), { description: "The names of a command's own" })),
  terminal: optional(Type.Boolean()),
  endedAt: text("Missing while a command runs. With neither exitCode nor signal, its end was not seen"),
  exitCode: optional(Type.Integer()),
  signal: optional(Type.Integer()),
  outOfMemory: optional(Type.Boolean()),
  stdout: text("Its start and its end"),
  stderr: optional(Type.String()),
  stdoutBytes: optional(Type.Number()),
  stderrBytes: optional(Type.Number()),
  captured: optional(Type.Boolean({ description: "The sandbox can be forked at this command's step" })),
  path: optional(Type.String()),
  to: text("Of a move"),
  size: optional(Type.Number()),
  host: text("The name or address that was denied"),
  port: optional(Type.Integer()),
  source: text("What it was created, forked or rolled back from"),
  atStep: optional(Type.Integer()),
  purpose: text("Of a capture: snapshot, fork, step or checkpoint"),
  snapshotID: optional(Type.String()),
  afterStep: optional(Type.Integer()),
  reason: optional(Type.String()),
});
export type HistoryEntry = Static<typeof HistoryEntry>;

export const HistoryQuery = Type.Object({
  limit: queryInteger({ minimum: 1, maximum: MAX_HISTORY_PAGE }),
  nextToken: Type.Optional(
    Type.String({ pattern: "^\\d{1,15}$", description: "Or the seq of the last entry that is known" }),
  ),
});

export const HistoriesQuery = Type.Object({
  ...Type.Pick(SandboxQuery, ["metadata", "sandboxIDs", "limit", "nextToken"]).properties,
  state: Type.Optional(Type.Literal("ended", { description: "Only deleted ones, the last to end first" })),
});

export const ListedHistory = Type.Object({
  sandboxID: Type.String(),
  templateID: Type.String(),
  alias: Type.Optional(Type.String()),
  ...Progress,
  project: Type.Optional(Type.String()),
  metadata: StringMap,
  createdAt: Timestamp,
  endedAt: Type.Optional(Timestamp),
});
export type ListedHistory = Static<typeof ListedHistory>;

const Side = Type.String({
  minLength: 1,
  maxLength: 512,
  description: "A sandbox, one of its steps as ID@STEP, a snapshot or a template",
});

export const DiffQuery = Type.Object({
  from: Side,
  to: Side,
  path: Type.Optional(Type.String({ pattern: "^/", maxLength: 4096, description: "Only what is at or below this" })),
  limit: queryInteger({ minimum: 1, maximum: MAX_CHANGES }),
});

export const FileChange = Type.Object({
  path: Type.String(),
  change: Type.Union([Type.Literal("added"), Type.Literal("removed"), Type.Literal("modified")]),
  type: Type.String({ description: "file, directory, symlink or other" }),
  size: Type.Number(),
  aspects: optional(
    Type.Array(Type.String(), { description: "What was modified: type, content, mode, owner or attributes" }),
  ),
});
export type FileChange = Static<typeof FileChange>;

export const Diff = Type.Object({
  changes: Type.Array(FileChange),
  truncated: Type.Boolean({ description: "There are more than the limit" }),
});
