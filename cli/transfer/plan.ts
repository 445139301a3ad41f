import { posix } from "node:path";
import { AenvError } from "../../src/base/errors.ts";

const MAX_DEPTH: number = 256;
/** Set-ID and sticky bits stay behind: the owner changes on the way. */
const PERMISSION_BITS: number = 0o777;

export interface Entry {
  name: string;
  kind: "file" | "folder" | "other";
  mode: number;
  size: number;
}

export interface Item {
  from: string;
  to: string;
  mode: number;
  size: number;
}

export interface Plan {
  /** Parents come first. */
  folders: Item[];
  files: Item[];
  /** Links and special files. */
  skipped: string[];
}

/** Where a source goes, as with `cp`: into a folder under its own name, unless it has none, as `.` has not. */
export function destinationOf(source: string, destination: string, isFolder: boolean): string {
  const name = posix.basename(source);
  const hasName = isPlainName(name) && !/^~\/*$/.test(source);
  return (isFolder || destination.endsWith("/")) && hasName ? childOf(destination, name) : destination;
}

/** Walks the source. Every `to` is the destination plus plain names, whatever `list` answers. */
export async function planCopy(
  top: Entry,
  from: string,
  to: string,
  list: (folder: string) => Promise<Entry[]>,
): Promise<Plan> {
  if (top.kind === "other") throw new AenvError("invalid", `${from} is neither a file nor a folder`);
  const plan: Plan = { folders: [], files: [], skipped: [] };
  const visit = async ({ kind, mode, size }: Entry, from: string, to: string, depth: number): Promise<void> => {
    if (kind === "other") return void plan.skipped.push(from);
    (kind === "file" ? plan.files : plan.folders).push({ from, to, mode: mode & PERMISSION_BITS, size });
    if (kind === "file") return;
    if (depth > MAX_DEPTH) throw new AenvError("invalid", `${from} is more than ${MAX_DEPTH} folders deep`);
    for (const entry of await list(from)) {
      if (!isPlainName(entry.name)) {
        throw new AenvError("invalid", `${from} lists ${JSON.stringify(entry.name)}, which is not a file's name`);
      }
      await visit(entry, childOf(from, entry.name), childOf(to, entry.name), depth + 1);
    }
  };
  await visit(top, from, to, 0);
  return plan;
}

/** Where a file grows until it is whole: in its final folder, so that a rename puts it in place. */
export function temporaryFor(path: string): string {
  return childOf(posix.dirname(path), `.aenv-${crypto.randomUUID()}`);
}

function isPlainName(name: string): boolean {
  return !/^\.{0,2}$|[/\0]/.test(name);
}

/** Unlike `join` it leaves `..` alone, which after a symbolic link does not undo the step before it. */
function childOf(folder: string, name: string): string {
  return `${folder.replace(/\/+$/, "")}/${name}`;
}
