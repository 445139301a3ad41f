import type { ReactNode } from "react";
import { exitOf } from "../../../base/exit.ts";
import type { HistoryEntry } from "../../../http/api/schemas/history.ts";
import { commandOf, durationOf } from "../../data/entries.ts";
import { Exit, SandboxLink } from "../../ui/badges.tsx";
import { formatBytes, formatClock, formatMs, oneLine } from "../../ui/format.ts";
import { Facts, Output } from "../../ui/layout.tsx";

/** One command, with all that came of it. */
export function Step({ entry }: { entry: HistoryEntry }): ReactNode {
  const { stdout, stderr, stdoutBytes = 0, stderrBytes = 0, inheritedFrom, endedAt } = entry;
  const [took, exit] = [durationOf(entry), exitOf(entry)];
  const stream = (name: string, text: string | undefined, bytes: number): ReactNode =>
    text && (
      <>
        <h3>
          {name} <span className="muted">{formatBytes(bytes)}</span>
        </h3>
        <Output label={name} text={text} />
      </>
    );
  return (
    <>
      <Output label="Command" tone="command" text={commandOf(entry)} />
      <Facts
        of={[
          ["Exit code", exit !== undefined ? <Exit key="exit" code={exit} /> : endedAt ? "not seen" : "still running"],
          ["Killed", entry.outOfMemory && "for lack of memory"],
          ["Took", took !== undefined && formatMs(took)],
          ["Started", formatClock(entry.time)],
          ["User", entry.user && oneLine(entry.user)],
          ["Folder", entry.cwd && oneLine(entry.cwd)],
          ["Ran in", inheritedFrom && <SandboxLink id={inheritedFrom} />],
        ]}
      />
      {stream("Output", stdout, stdoutBytes)}
      {stream("Errors", stderr, stderrBytes)}
      {!stdout && !stderr && (
        <p className="muted">{stdoutBytes + stderrBytes > 0 ? "Its output was not recorded." : "No output."}</p>
      )}
    </>
  );
}
