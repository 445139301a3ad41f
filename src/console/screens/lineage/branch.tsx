import type { ReactNode } from "react";
import type { Line } from "../../data/family.ts";
import { ROW_HEIGHT } from "../../ui/table.tsx";

const LANE = 18;
const MIDDLE: number = ROW_HEIGHT / 2;
const BEND = 7;

const centreOf = (lane: number): number => lane * LANE + LANE / 2;

/** One row's slice of the tree's drawing. */
export function Branch({ line: { member, lane, from, through } }: { line: Line }): ReactNode {
  const x = centreOf(lane);
  const lead =
    from === lane ? `M${x} 0V${MIDDLE}` : `M${centreOf(from ?? 0)} 0V${MIDDLE - BEND}q0 ${BEND} ${BEND} ${BEND}H${x}`;
  const paths = [
    ...through.map((each) => `M${centreOf(each)} 0V${ROW_HEIGHT}`),
    from === undefined ? "" : lead,
    member.children.length > 0 ? `M${x} ${MIDDLE}V${ROW_HEIGHT}` : "",
  ];
  const { exitCode } = member.row ?? {};
  return (
    <svg className="branch" width={(lane + 1) * LANE} height={ROW_HEIGHT} aria-hidden="true">
      <path d={paths.join("")} />
      {member.kind === "snapshot" ? (
        <rect x={x - 4} y={MIDDLE - 4} width={8} height={8} rx={1} />
      ) : (
        <circle cx={x} cy={MIDDLE} r={4} className={exitCode === undefined ? "" : exitCode ? "bad" : "good"} />
      )}
    </svg>
  );
}
