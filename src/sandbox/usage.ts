import { type Metrics, readMetrics } from "../envd/metrics.ts";
import type { Instance } from "./instance.ts";

const INTERVAL_MS = 5000;
/** A VMM that used less of a CPU than this over an interval is idle. */
const BUSY_SHARE = 0.1;
/** An hour of a busy guest. */
const KEPT_SAMPLES = 720;
const FRESH_MS = 1000;

interface History {
  samples: Metrics[];
  cpuMs?: number;
  sampling?: Promise<void>;
}

/** What running guests use. One is sampled when somebody asks, and while it is busy: an idle one is never woken. */
export class Usage implements Disposable {
  private readonly histories = new WeakMap<Instance, History>();
  private readonly timer: Timer;

  constructor(running: () => Iterable<Instance>) {
    this.timer = setInterval(async () => {
      // A guest may stop at any point here.
      for (const instance of running()) await this.sampleIfBusy(instance).catch(() => undefined);
    }, INTERVAL_MS);
  }

  /** Oldest first, and ending with the present. */
  async of(instance: Instance): Promise<Metrics[]> {
    const { samples } = this.history(instance);
    if (Date.now() - Date.parse(samples.at(-1)?.timestamp ?? "0") > FRESH_MS) await this.sample(instance);
    return samples;
  }

  [Symbol.dispose](): void {
    clearInterval(this.timer);
  }

  private history(instance: Instance): History {
    return this.histories.getOrInsert(instance, { samples: [] });
  }

  private async sampleIfBusy(instance: Instance): Promise<void> {
    const history = this.history(instance);
    const before = history.cpuMs;
    history.cpuMs = await instance.cpuMs();
    const busy = before !== undefined && history.cpuMs - before > BUSY_SHARE * INTERVAL_MS;
    if (busy) this.sample(instance).catch(() => undefined);
  }

  private sample(instance: Instance): Promise<void> {
    const history = this.history(instance);
    history.sampling ??= readMetrics(instance.agent)
      .then((sample) => {
        if (history.samples.push(sample) > KEPT_SAMPLES) history.samples.shift();
      })
      .finally(() => {
        history.sampling = undefined;
      });
    return history.sampling;
  }
}
