import { messageOf } from "../base/errors.ts";
import type { Logger } from "../base/log.ts";
import { repeat } from "../base/repeat.ts";
import type { Events } from "../sandbox/events.ts";
import type { Instance } from "../sandbox/instance.ts";
import type { SandboxRecords } from "../sandbox/records.ts";
import type { Roster } from "../sandbox/roster.ts";
import type { Sandboxes } from "../sandbox/sandboxes.ts";
import type { Budget } from "./budget.ts";
import { privateBytes } from "./host-memory.ts";

const TICK_MS = 250;
const SURVEY_MS = 1000;
/** A guest that nobody has talked to for this long gives up its page cache, if it has grown by enough. */
const QUIET_MS = 10_000;
/** About what a VMM holds when its guest has just been restored. */
const FRESH_BYTES: number = 32 << 20;
const WORTH_RECLAIMING: number = 48 << 20;
/** Under pressure, this is how long guests get to hand pages back before one is paused. */
const RECLAIM_MS = 8000;
const BUSY_SHARE = 0.1;

export interface GovernorParts {
  budget: Budget;
  roster: Roster;
  sandboxes: Sandboxes;
  records: SandboxRecords;
  events: Events;
  /** The idle timeout of sandboxes that set none; 0 for never. */
  idleSeconds: number;
  log: Logger;
}

interface Watched {
  /** What its VMM held when there was last nothing to reclaim. */
  floor: number;
  cpuMs: number;
  /** When it last used the CPU in earnest. */
  busyAt: number;
  /** When it was last asked whether it is idle. */
  checkedAt: number;
  idleSeconds?: number;
}

async function dropCaches({ agent }: Instance): Promise<void> {
  using files = await agent.files();
  await files.write("/proc/sys/vm/drop_caches", "1");
}

/** Keeps guests small: takes back what idle ones cache, pauses those that asked for it, and relieves a full host. */
export class Governor implements Disposable {
  private readonly stopping = new AbortController();
  private readonly watched = new WeakMap<Instance, Watched>();
  private shortSince: number | undefined;

  constructor(private readonly parts: GovernorParts) {
    const onFailure = (error: unknown): void => parts.log.warn(`Cannot free memory: ${messageOf(error)}`);
    const { signal } = this.stopping;
    repeat({ ms: TICK_MS, signal, onFailure }, () => this.relieve());
    repeat({ ms: SURVEY_MS, signal, onFailure }, () => this.survey());
  }

  [Symbol.dispose](): void {
    this.stopping.abort();
  }

  private async survey(): Promise<void> {
    for (const [id, instance] of this.parts.roster.running) {
      const state = this.stateOf(instance);
      const cpuMs = await instance.cpuMs().catch(() => state.cpuMs);
      if (cpuMs - state.cpuMs > BUSY_SHARE * SURVEY_MS) state.busyAt = Date.now();
      state.cpuMs = cpuMs;
      const quietMs = Date.now() - this.activeAt(instance);
      if (quietMs > QUIET_MS) this.reclaim(instance);
      state.idleSeconds ??= this.parts.records.find(id)?.settings.idleSeconds ?? this.parts.idleSeconds;
      if (
        state.idleSeconds > 0 &&
        Date.now() - Math.max(this.activeAt(instance), state.checkedAt) > state.idleSeconds * 1000
      ) {
        state.checkedAt = Date.now();
        void this.parts.sandboxes.doze(id, `it was idle for ${state.idleSeconds} s`, () => this.isIdle(instance));
      }
    }
  }

  /** A template's start command has no label, and is no reason to stay awake. */
  private async isIdle(instance: Instance): Promise<boolean> {
    const { agent, usedAt } = instance;
    if (agent.inUse || agent.closed.aborted) return false;
    const running = (await agent.processes()).some(({ ended, label }) => !ended && label);
    return !running && instance.usedAt === usedAt;
  }

  /** Reclaims first. If that is not enough, or there is no time, pauses the idlest until it is. */
  private async relieve(): Promise<void> {
    const { budget, roster, sandboxes, events } = this.parts;
    const { headroom, urgent } = budget.read();
    if (headroom >= 0) {
      this.shortSince = undefined;
      return;
    }
    this.shortSince ??= Date.now();
    for (const [id, instance] of roster.running) {
      if (this.reclaim(instance)) events.add(id, "Its page cache was dropped, as the host is short of memory", "warn");
    }
    if (!urgent && Date.now() - this.shortSince < RECLAIM_MS) return;
    const idlestFirst = [...roster.running].sort(([, a], [, b]) => this.activeAt(a) - this.activeAt(b));
    for (const [id] of idlestFirst) {
      if (budget.read().headroom >= 0 || this.stopping.signal.aborted) return;
      await sandboxes.doze(id, "the host is short of memory");
      budget.changed();
    }
  }

  /** The guest frees its cache, and its balloon device reports the free pages to the VMM. False if it has too little. */
  private reclaim(instance: Instance): boolean {
    const state = this.stateOf(instance);
    const held = privateBytes(instance.vm.process.pid);
    state.floor = Math.min(state.floor, held);
    if (held - state.floor < WORTH_RECLAIMING) return false;
    state.floor = held;
    // A guest that does not answer keeps its cache.
    dropCaches(instance).catch(() => undefined);
    return true;
  }

  private activeAt(instance: Instance): number {
    return Math.max(instance.usedAt, this.stateOf(instance).busyAt);
  }

  private stateOf(instance: Instance): Watched {
    return this.watched.getOrInsertComputed(instance, () => ({
      floor: FRESH_BYTES,
      cpuMs: 0,
      busyAt: 0,
      checkedAt: 0,
    }));
  }
}
