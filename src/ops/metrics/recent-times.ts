import type { Meter } from "../../base/meter.ts";

const KEPT = 200;

export interface Times {
  count: number;
  medianMs: number;
  p95Ms: number;
}

/** Returns what sums up a meter's latest operations, of those that succeeded. */
export function recentTimes(
  meter: Meter,
  counts: (operation: string) => boolean = () => true,
): () => Times | undefined {
  const times: number[] = [];
  meter.on("measured", ({ operation, milliseconds, phases }) => {
    if (phases && counts(operation) && times.push(milliseconds) > KEPT) times.shift();
  });
  return () => {
    const sorted = times.toSorted((a, b) => a - b);
    const at = (share: number): number => sorted[Math.ceil(share * sorted.length) - 1] ?? 0;
    return sorted.length > 0 ? { count: sorted.length, medianMs: at(0.5), p95Ms: at(0.95) } : undefined;
  };
}
