/** A slow task is run less often, down to a third, so as to take about this share of the time. */
const DUTY = 0.2;

/** Runs `work` again and again, `ms` apart, until `signal` aborts. Of several failures in a row it reports the first. */
export function repeat(
  options: { ms: number; signal: AbortSignal; onFailure(error: unknown): void },
  work: () => Promise<void>,
): void {
  const { ms, signal, onFailure } = options;
  let failing = false;
  const run = async (): Promise<void> => {
    const start = performance.now();
    try {
      await work();
      failing = false;
    } catch (error) {
      if (!failing && !signal.aborted) onFailure(error);
      failing = true;
    }
    const rest = failing ? ms : Math.min(Math.max(ms, (performance.now() - start) / DUTY), 3 * ms);
    if (!signal.aborted) timer = setTimeout(run, rest);
  };
  let timer = setTimeout(run, ms);
  signal.addEventListener("abort", () => clearTimeout(timer));
}
