/** The trees of forks and snapshots. Nothing here recurses, since a chain may be thousands deep. */
import type { Row } from "./rows.ts";

/** A branch that is at least this deep goes on in its parent's lane, so that a long rollout does not walk off the screen. */
const TRUNK_HEIGHT = 4;

export interface Member {
  id: string;
  kind: "sandbox" | "snapshot";
  /** Missing for a snapshot, and for a sandbox that is known only as a parent. */
  row?: Row;
  time: number;
  parent?: Member;
  children: Member[];
  /** Of its subtree. */
  size: number;
  height: number;
}

export interface Line {
  member: Member;
  lane: number;
  /** The lane from which a line leads to it. */
  from?: number;
  /** The lanes whose lines pass by, to later members. */
  through: number[];
}

/** By ID. */
export function growFamilies(
  rows: Row[],
  snapshots: { snapshotID: string; sandboxID: string; createdAt: string }[],
): Map<string, Member> {
  const members = new Map<string, Member>();
  const member = (id: string, kind: Member["kind"]): Member => {
    const found = members.get(id) ?? { id, kind, time: 0, children: [], size: 1, height: 1 };
    members.set(id, found);
    return found;
  };
  const attach = (child: Member, parent: Member): void => {
    child.parent = parent;
    parent.children.push(child);
  };
  for (const row of rows) {
    const own = Object.assign(member(row.id, "sandbox"), { row, time: row.startedAt });
    if (row.origin && row.origin.kind !== "template") attach(own, member(row.origin.id, row.origin.kind));
  }
  for (const { snapshotID, sandboxID, createdAt } of snapshots) {
    const own = Object.assign(member(snapshotID, "snapshot"), { time: Date.parse(createdAt) });
    // A name can be taken again by a descendant of the snapshot that it stood for.
    let above: Member | undefined = sandboxID ? member(sandboxID, "sandbox") : undefined;
    const source = above;
    while (above && above !== own) above = above.parent;
    if (source && !above) attach(own, source);
  }
  const downwards = [...members.values()].filter(({ parent }) => !parent);
  for (const each of downwards)
    for (const child of each.children.sort((a, b) => a.time - b.time)) downwards.push(child);
  for (const { parent, size, height } of downwards.reverse())
    if (parent) Object.assign(parent, { size: parent.size + size, height: Math.max(parent.height, height + 1) });
  return members;
}

export function rootOf(member: Member): Member {
  let root = member;
  while (root.parent) root = root.parent;
  return root;
}

/** Each member on a line of its own, below its parent. */
export function layOut(root: Member): Line[] {
  const lines: Line[] = [];
  const stack: Line[] = [{ member: root, lane: 0, through: [] }];
  for (let line = stack.pop(); line; line = stack.pop()) {
    lines.push(line);
    const { member, lane, through } = line;
    const largest = member.children.reduce(
      (best, each) => (each.size > best.size ? each : best),
      member.children[0] ?? member,
    );
    const trunk = largest !== member && largest.height >= TRUNK_HEIGHT ? largest : undefined;
    const ordered = [...member.children.filter((child) => child !== trunk), ...(trunk ? [trunk] : [])];
    const passing = [...through, lane];
    for (const [index, child] of ordered.reverse().entries())
      stack.push({
        member: child,
        lane: child === trunk ? lane : lane + 1,
        from: lane,
        through: index === 0 ? through : passing,
      });
  }
  return lines;
}
