/** What a sandbox's history is stored as, here and in the store. A new field must be optional. */

export interface CommandEntry {
  type: "command";
  pid: number;
  argv: string[];
  user: string;
  cwd: string;
  /** The names of the command's own variables. */
  variables: string[];
  terminal?: boolean;
}

/** The start and the end of one stream, and how many bytes it had in all. */
export interface Excerpt {
  text: string;
  bytes: number;
}

export interface Ending {
  /** Neither is set if the command's end was not seen, as when its sandbox was deleted. */
  exitCode?: number;
  signal?: number;
  outOfMemory?: boolean;
}

/** More of a command's output, or its end. A terminal's output counts as stdout. */
export interface ResultEntry {
  type: "result";
  stdout?: Excerpt;
  stderr?: Excerpt;
  ending?: Ending;
}

/** Anything else that happened. */
export type NoteEntry =
  | { type: "write"; path: string; size: number }
  | { type: "mkdir" | "remove"; path: string }
  | { type: "move"; path: string; to: string }
  | { type: "denied"; host: string; port?: number }
  /** `source` is a template's or snapshot's name, or for a fork its parent's ID. */
  | { type: "create" | "rollback"; source: string }
  | { type: "fork"; source: string; atStep?: number }
  | { type: "capture"; purpose: "snapshot" | "fork" | "step" | "checkpoint"; snapshotID?: string; afterStep?: number }
  | { type: "pause" | "resume" | "delete"; reason?: string };

export type Entry = (CommandEntry | ResultEntry | NoteEntry) & {
  /** The name of the API key that asked for it, if one did. */
  key?: string;
};

/** A command that has not been seen to end. */
export interface OpenCommand {
  pid: number;
  step: number;
  /** It has variables whose values must be kept out of its output. */
  secretive?: boolean;
}

/** How far a history has come. */
export interface Cursor {
  /** The number of its last row, and of its last command. Both count from 1, and a fork goes on from its parent's. */
  seq: number;
  step: number;
  /** The size of the rows that the sandbox itself has added. */
  bytes: number;
  open: OpenCommand[];
  /** Of the last command that was seen to end. A signal counts as 128 and its number. */
  exitCode?: number;
}

export interface HistoryRow {
  /** The sandbox in which it happened, which may be an ancestor. */
  origin: string;
  time: number;
  /** Of a result: the step of its command. */
  resultOf: number | null;
  entry: Entry;
  /** With this row. */
  cursor: Cursor;
}

/** Where a fork's history starts. */
export interface Lineage {
  parentId: string;
  cursor: Cursor;
  atStep?: number;
}
