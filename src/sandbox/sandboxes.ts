import { AenvError } from "../base/errors.ts";
import { randomId, randomToken } from "../base/ids.ts";
import type { Snapshot } from "../catalog/manifest.ts";
import { checkName, DEFAULT_TAG } from "../catalog/names.ts";
import type { HeldSnapshot, Snapshots } from "../catalog/snapshots.ts";
import type { Tagged, Templates } from "../catalog/templates.ts";
import type { Database } from "../db/database.ts";
import type { Guest } from "../guest/command.ts";
import type { VolumeMounts } from "../volume/mounts.ts";
import type { Capturer } from "./capture.ts";
import { Deadlines } from "./deadlines.ts";
import type { Events } from "./events.ts";
import { defaultsOf, identityOf } from "./identity.ts";
import type { Instance } from "./instance.ts";
import type { Launcher } from "./launcher.ts";
import type { SandboxRecord, SandboxSettings } from "./record.ts";
import type { SandboxRecords } from "./records.ts";
import type { Roster } from "./roster.ts";

const EXPIRY_RETRY_MS = 10_000;
const HEALTH_MS = 10_000;
/** The shortest life that traffic gives a sandbox that it wakes. */
const WOKEN_SECONDS = 300;

export interface SandboxesParts {
  db: Database;
  records: SandboxRecords;
  roster: Roster;
  events: Events;
  templates: Templates;
  snapshots: Snapshots;
  launcher: Launcher;
  capturer: Capturer;
  mounts: VolumeMounts;
}

type Heritage = Pick<SandboxRecord, "templateId" | "alias" | "settings">;

interface Birth {
  /** If it aborts first, no sandbox is left. */
  signal?: AbortSignal;
  /** Runs before anyone else can reach the guest. */
  prepare?(instance: Instance): Promise<void>;
}

/** With `memory: false` only files are kept, and the guest boots again. */
interface Keeping {
  memory?: boolean;
}

/** The lifecycle of sandboxes. One is running, with an instance, or paused, without. */
export class Sandboxes {
  private readonly deadlines = new Deadlines((id) => void this.expire(id));
  private readonly pausing = new Set<string>();
  private readonly roster: Roster;

  constructor(private readonly parts: SandboxesParts) {
    this.roster = parts.roster;
  }

  get(id: string): SandboxRecord {
    return this.roster.get(id);
  }

  /** The guest for traffic, once a pause or resume that is under way has ended. Traffic that `mayWake` can resume it. */
  async reach(record: SandboxRecord, mayWake: boolean): Promise<Guest | undefined> {
    const { id, settings } = record;
    if (!this.roster.running.has(id) || this.pausing.has(id)) {
      await this.roster.turn(id, async () => {
        const current = mayWake && settings.autoResume ? this.parts.records.find(id) : undefined;
        if (current && !current.run) await this.resume(current, Math.max(settings.timeoutSeconds, WOKEN_SECONDS));
      });
    }
    const instance = this.roster.running.get(id);
    if (!instance || instance.agent.closed.aborted) return undefined;
    const note = (message: string): void => this.parts.events.add(id, message);
    return { agent: instance.agent, defaults: defaultsOf(record, instance.blueprint), note };
  }

  /** If `signal` aborts first, no sandbox is left. */
  async create(reference: string, settings: SandboxSettings, signal?: AbortSignal): Promise<SandboxRecord> {
    const { template, tag } = this.parts.templates.resolve(reference);
    if (template.kind === "volume") throw new AenvError("invalid", "A volume cannot be started. Mount it instead");
    using snapshot = this.parts.snapshots.hold(tag.snapshotId);
    return await this.start(snapshot, { templateId: template.id, alias: template.name, settings }, { signal });
  }

  /** One capture, then `count` children that start, or fail, each on its own. */
  async fork(
    id: string,
    options: { count: number; timeoutSeconds?: number; signal?: AbortSignal },
  ): Promise<PromiseSettledResult<SandboxRecord>[]> {
    const { templateId, alias, settings } = this.get(id);
    using snapshot = await this.roster.change(id, "fork", (record) => this.capture(record, { final: false }));
    const timeoutSeconds = options.timeoutSeconds ?? settings.timeoutSeconds;
    const volumeMounts = settings.volumeMounts?.map((mount) => ({ ...mount, access: "copy" as const }));
    const heritage = { templateId, alias, settings: { ...settings, timeoutSeconds, volumeMounts } };
    const children = Array.from({ length: options.count }, () => this.start(snapshot, heritage, options));
    return await Promise.allSettled(children);
  }

  /** The sandbox runs on, and the snapshot outlives it. */
  async snapshot(id: string, wanted: Keeping & { name?: string }): Promise<Tagged> {
    const { templates } = this.parts;
    const { name, tag = DEFAULT_TAG } = wanted.name ? checkName(wanted.name) : {};
    if (name) templates.checkAvailable(name, "snapshot");
    let templateId = "";
    const also = ({ id: snapshotId }: Snapshot): void => {
      templateId = templates.publish({ kind: "snapshot", name, tags: [tag], snapshotId, sandboxId: id }).id;
    };
    using _ = await this.roster.change(id, "snapshot", (record) =>
      this.capture(record, { ...wanted, final: false, also }),
    );
    return templates.resolve(`${templateId}:${tag}`);
  }

  pause(id: string, options: Keeping & { requireHealthyGuest?: boolean } = {}): Promise<void> {
    return this.roster.change(id, "pause", async (record) => {
      if (options.requireHealthyGuest) await this.roster.instanceOf(record).agent.hello(HEALTH_MS);
      await this.suspend(record, options);
    });
  }

  /** Resumes the sandbox if it is paused, and gives it at least `seconds` more. */
  connect(
    id: string,
    seconds: number,
    options: Keeping & { autoPause?: boolean } = {},
  ): Promise<{ record: SandboxRecord; resumed: boolean }> {
    return this.roster.change(id, "resume", async (found) => {
      if (found.run) return { record: this.reschedule(found, seconds, "extend"), resumed: false };
      const onTimeout =
        options.autoPause === undefined ? found.settings.onTimeout : options.autoPause ? "pause" : "kill";
      const record = { ...found, settings: { ...found.settings, onTimeout } };
      const reboot = options.memory === false && this.parts.snapshots.manifest(record.snapshotId).memory.length > 0;
      // Some of its files may be only in its memory, so it runs just long enough to write them out.
      if (reboot) await this.suspend(await this.resume(record, seconds), options);
      return { record: await this.resume(reboot ? this.get(id) : record, seconds), resumed: true };
    });
  }

  /** Makes the sandbox expire `seconds` from now; with "extend", only if that is later. */
  async setTimeout(id: string, seconds: number, mode: "set" | "extend"): Promise<void> {
    await this.roster.change(id, "set the timeout of", async (record) => {
      this.roster.instanceOf(record);
      this.reschedule(record, seconds, mode);
    });
  }

  delete(id: string): Promise<void> {
    return this.roster.change(id, "delete", (record) => this.remove(record, "deleted"));
  }

  /** Takes charge of a sandbox that is running already. */
  track({ id, endAt }: SandboxRecord, instance: Instance): void {
    this.roster.track(id, instance);
    this.deadlines.set(id, endAt);
    instance.agent.closed.addEventListener("abort", () => this.deadlines.clear(id));
  }

  /** Stops acting on sandboxes, and waits for what is under way. They keep running. */
  async detach(): Promise<void> {
    this.deadlines.close();
    await this.roster.idle();
  }

  /** Makes a new sandbox of a snapshot that the caller holds. */
  async start(snapshot: Snapshot, heritage: Heritage, { signal, prepare }: Birth): Promise<SandboxRecord> {
    const born = { ...heritage, id: randomId(), snapshotId: snapshot.id, captured: false, interruption: null };
    const tokens = { accessToken: randomToken(), trafficToken: randomToken() };
    const record = await this.roster.turn(born.id, () =>
      this.run(snapshot, born, async (instance, settings) => {
        await prepare?.(instance);
        signal?.throwIfAborted();
        const started = { ...born, ...tokens, ...lifetime(born.settings.timeoutSeconds), settings, run: instance.run };
        this.parts.records.insert(started);
        return started;
      }),
    );
    this.parts.events.announce(record.id, `started from ${record.alias ?? record.templateId}`);
    return record;
  }

  private async resume(record: SandboxRecord, seconds: number): Promise<SandboxRecord> {
    using snapshot = this.parts.snapshots.hold(record.snapshotId);
    const resumed = await this.run(snapshot, record, async ({ run }, settings) =>
      this.parts.records.update(record, { ...lifetime(seconds), settings, run, interruption: null }),
    );
    this.parts.events.announce(record.id, "resumed");
    return resumed;
  }

  /** Starts a guest, and keeps it only if `commit` succeeds. */
  private async run(
    snapshot: Snapshot,
    owner: Pick<SandboxRecord, "id" | "templateId" | "settings">,
    commit: (instance: Instance, settings: SandboxSettings) => Promise<SandboxRecord>,
  ): Promise<SandboxRecord> {
    using plan = this.parts.mounts.plan(owner, snapshot.manifest);
    await using cleanup = new AsyncDisposableStack();
    const instance = cleanup.use(
      await this.parts.launcher.start(snapshot, identityOf(owner, snapshot.manifest), plan.drives),
    );
    const record = await commit(instance, plan.settings);
    cleanup.move();
    this.track(record, instance);
    return record;
  }

  private async capture(
    record: SandboxRecord,
    { final, memory = true, also }: Keeping & { final: boolean; also?: (snapshot: Snapshot) => void },
  ): Promise<HeldSnapshot> {
    const { capturer, records } = this.parts;
    const instance = this.roster.instanceOf(record);
    const store = (taken: Snapshot): void => {
      const stopped = final ? { run: null, endAt: Date.now() } : {};
      // A guest that runs on builds its next capture on the last one that had memory.
      if (final || memory) records.update(record, { snapshotId: taken.id, captured: true, ...stopped });
      also?.(taken);
    };
    return capturer[memory ? "capture" : "captureDisk"](instance, { final, record: store });
  }

  private async suspend(record: SandboxRecord, { memory }: Keeping): Promise<void> {
    this.pausing.add(record.id);
    try {
      using _frozen = await this.parts.mounts.saveAll(record, this.roster.running.get(record.id));
      using _ = await this.capture(record, { final: true, memory });
      this.parts.events.announce(record.id, "paused");
    } finally {
      this.pausing.delete(record.id);
      // Even if the last fsync failed: what the database says is what holds.
      if (!this.get(record.id).run) await this.roster.release(record.id, "The sandbox was paused");
    }
  }

  private async remove(record: SandboxRecord, how: "deleted" | "deleted at its timeout"): Promise<void> {
    using _frozen = await this.parts.mounts.saveAll(record, this.roster.running.get(record.id));
    this.parts.records.delete(record);
    this.parts.events.announce(record.id, how);
    // Users' code looks for E2B's words.
    const why = `The sandbox was killed or reached its end of life: it was ${how}`;
    await Promise.all([this.roster.release(record.id, why), this.parts.db.sync()]);
  }

  private reschedule(record: SandboxRecord, seconds: number, mode: "set" | "extend"): SandboxRecord {
    const { endAt } = lifetime(seconds);
    if (mode === "extend" && endAt <= record.endAt) return record;
    const settings = mode === "set" ? { ...record.settings, timeoutSeconds: seconds } : record.settings;
    const changed = this.parts.records.update(record, { endAt, settings });
    this.deadlines.set(record.id, endAt);
    return changed;
  }

  private expire(id: string): Promise<void> {
    return this.roster.background(id, async (record) => {
      if (!record.run) return;
      const due = record.endAt <= Date.now();
      this.deadlines.set(id, due ? Date.now() + EXPIRY_RETRY_MS : record.endAt);
      if (!due) return;
      if (record.settings.onTimeout === "pause") await this.suspend(record, { memory: record.settings.pauseMemory });
      else await this.remove(record, "deleted at its timeout");
    });
  }
}

function lifetime(seconds: number): Pick<SandboxRecord, "startedAt" | "endAt"> {
  const now = Date.now();
  return { startedAt: now, endAt: now + seconds * 1000 };
}
