import { KeyedLock } from "../base/async.ts";
import { AenvError, explain, messageOf } from "../base/errors.ts";
import { randomId, randomToken } from "../base/ids.ts";
import type { Logger } from "../base/log.ts";
import type { Snapshot } from "../catalog/manifest.ts";
import { checkName, DEFAULT_TAG } from "../catalog/names.ts";
import type { HeldSnapshot, Snapshots } from "../catalog/snapshots.ts";
import type { Tagged, Templates } from "../catalog/templates.ts";
import type { Database } from "../db/database.ts";
import type { Guest } from "../guest/command.ts";
import type { Capturer } from "./capture.ts";
import { Deadlines } from "./deadlines.ts";
import { defaultsOf, identityOf } from "./identity.ts";
import type { Instance } from "./instance.ts";
import type { Launcher } from "./launcher.ts";
import type { SandboxRecord, SandboxSettings } from "./record.ts";
import type { SandboxRecords } from "./records.ts";

const EXPIRY_RETRY_MS = 10_000;
const REMEMBERED_LOSSES = 10_000;

export interface SandboxesParts {
  db: Database;
  records: SandboxRecords;
  templates: Templates;
  snapshots: Snapshots;
  launcher: Launcher;
  capturer: Capturer;
  log: Logger;
}

type Heritage = Pick<SandboxRecord, "templateId" | "alias" | "settings">;

/**
 * The lifecycle of sandboxes. One is running, with an instance, or paused, without.
 * Changes to one sandbox happen one at a time, in the order that they were asked for.
 */
export class Sandboxes {
  private readonly instances = new Map<string, Instance>();
  private readonly locks = new KeyedLock();
  private readonly deadlines = new Deadlines((id) => void this.expire(id));
  /** Why sandboxes that had no capture to fall back on are gone. */
  private readonly losses = new Map<string, string>();

  constructor(private readonly parts: SandboxesParts) {}

  get runningCount(): number {
    return this.instances.size;
  }

  find(id: string): SandboxRecord | undefined {
    return this.parts.records.find(id);
  }

  get(id: string): SandboxRecord {
    const record = this.parts.records.find(id);
    if (record) return record;
    const why = this.losses.has(id) ? `: ${this.losses.get(id)}` : ". It may have expired: see `aenv list`";
    throw new AenvError("not_found", `The sandbox ${id.slice(0, 80)} was not found${why}`);
  }

  /** The running guest, if there is one. */
  guest(record: SandboxRecord): Guest | undefined {
    const instance = this.instances.get(record.id);
    if (!instance || instance.agent.closed.aborted) return undefined;
    return { agent: instance.agent, defaults: defaultsOf(record, instance.blueprint) };
  }

  /** If `signal` aborts first, no sandbox is left. */
  async create(reference: string, settings: SandboxSettings, signal?: AbortSignal): Promise<SandboxRecord> {
    const { template, tag } = this.parts.templates.resolve(reference);
    using snapshot = this.parts.snapshots.hold(tag.snapshotId);
    return await this.start(snapshot, { templateId: template.id, alias: template.name, settings }, signal);
  }

  /** One capture, then `count` children that start, or fail, each on its own. */
  async fork(
    id: string,
    options: { count: number; timeoutSeconds?: number; signal?: AbortSignal },
  ): Promise<PromiseSettledResult<SandboxRecord>[]> {
    using snapshot = await this.change(id, "fork", (record) => this.capture(record, { final: false }));
    const { templateId, alias, settings } = snapshot.source;
    const timeoutSeconds = options.timeoutSeconds ?? settings.timeoutSeconds;
    const heritage = { templateId, alias, settings: { ...settings, timeoutSeconds } };
    const children = Array.from({ length: options.count }, () => this.start(snapshot, heritage, options.signal));
    return await Promise.allSettled(children);
  }

  /** The sandbox runs on, and the snapshot outlives it. */
  async snapshot(id: string, wantedName?: string): Promise<Tagged> {
    const { templates } = this.parts;
    const { name, tag = DEFAULT_TAG } = wantedName ? checkName(wantedName) : {};
    if (name) templates.checkAvailable(name, "snapshot");
    let templateId = "";
    const also = ({ id: snapshotId }: Snapshot): void => {
      templateId = templates.publish({ kind: "snapshot", name, tags: [tag], snapshotId, sandboxId: id }).id;
    };
    using _ = await this.change(id, "snapshot", (record) => this.capture(record, { final: false, also }));
    return templates.resolve(`${templateId}:${tag}`);
  }

  pause(id: string): Promise<void> {
    return this.change(id, "pause", (record) => this.suspend(record));
  }

  /** Resumes the sandbox if it is paused, and gives it at least `timeoutSeconds` more. */
  connect(id: string, timeoutSeconds: number): Promise<{ record: SandboxRecord; resumed: boolean }> {
    return this.change(id, "resume", async (record) => {
      if (record.run) return { record: this.reschedule(record, timeoutSeconds, "extend"), resumed: false };
      using snapshot = this.parts.snapshots.hold(record.snapshotId);
      const resumed = await this.run(snapshot, record, (instance) => {
        const times = { startedAt: Date.now(), endAt: Date.now() + timeoutSeconds * 1000 };
        return this.parts.records.update(record, { ...times, run: instance.run, interruption: null });
      });
      this.note(id, "resumed");
      return { record: resumed, resumed: true };
    });
  }

  /** Makes the sandbox expire `seconds` from now; with "extend", only if that is later. */
  async setTimeout(id: string, seconds: number, mode: "set" | "extend"): Promise<void> {
    await this.change(id, "set the timeout of", async (record) => {
      this.instanceOf(record);
      this.reschedule(record, seconds, mode);
    });
  }

  delete(id: string): Promise<void> {
    return this.change(id, "delete", (record) => this.remove(record, "deleted"));
  }

  /** Takes charge of a sandbox that is running already. */
  track(record: SandboxRecord, instance: Instance): void {
    const { id } = record;
    this.instances.set(id, instance);
    this.deadlines.set(id, record.endAt);
    void instance.ended.then((reason) =>
      this.background(id, async (current) => {
        if (this.instances.get(id) === instance) await this.interrupt(current, reason);
      }),
    );
  }

  /** A run ended by itself. The sandbox falls back to its last capture, paused, or is lost. */
  async interrupt(record: SandboxRecord, reason: string): Promise<void> {
    if (record.captured) this.parts.records.update(record, { run: null, interruption: reason });
    else this.parts.records.delete(record);
    if (!record.captured) this.losses.set(record.id, reason);
    if (this.losses.size > REMEMBERED_LOSSES) this.losses.delete(this.losses.keys().next().value as string);
    this.note(record.id, `${record.captured ? "paused at its last capture" : "lost"}: ${reason}`, "warn");
    await this.release(record.id, `The sandbox stopped: ${reason}`);
  }

  /** Stops acting on sandboxes, and waits for what is under way. They keep running. */
  async detach(): Promise<void> {
    this.deadlines.close();
    await this.locks.idle();
  }

  private async start(snapshot: Snapshot, heritage: Heritage, signal?: AbortSignal): Promise<SandboxRecord> {
    const born = { ...heritage, id: randomId(), snapshotId: snapshot.id, captured: false, interruption: null };
    const tokens = { accessToken: randomToken(), trafficToken: randomToken() };
    const record = await this.locks.run(born.id, () =>
      this.run(snapshot, born, (instance) => {
        signal?.throwIfAborted();
        const times = { startedAt: Date.now(), endAt: Date.now() + born.settings.timeoutSeconds * 1000 };
        const started = { ...born, ...tokens, ...times, run: instance.run };
        this.parts.records.insert(started);
        return started;
      }),
    );
    this.note(record.id, `started from ${record.alias ?? record.templateId}`);
    return record;
  }

  /** Restores a guest, and keeps it only if `commit` succeeds. */
  private async run(
    snapshot: Snapshot,
    owner: Pick<SandboxRecord, "id" | "templateId" | "settings">,
    commit: (instance: Instance) => SandboxRecord,
  ): Promise<SandboxRecord> {
    await using cleanup = new AsyncDisposableStack();
    const instance = cleanup.use(await this.parts.launcher.restore(snapshot, identityOf(owner, snapshot.manifest)));
    const record = commit(instance);
    cleanup.move();
    this.track(record, instance);
    return record;
  }

  private async capture(
    record: SandboxRecord,
    { final, also }: { final: boolean; also?: (snapshot: Snapshot) => void },
  ): Promise<HeldSnapshot & { source: SandboxRecord }> {
    const snapshot = await this.parts.capturer.capture(this.instanceOf(record), {
      final,
      record: (taken) => {
        const stopped = final ? { run: null, endAt: Date.now() } : {};
        this.parts.records.update(record, { snapshotId: taken.id, captured: true, ...stopped });
        also?.(taken);
      },
    });
    return { ...snapshot, source: record };
  }

  private async suspend(record: SandboxRecord): Promise<void> {
    try {
      using _ = await this.capture(record, { final: true });
      this.note(record.id, "paused");
    } finally {
      // Even if the last fsync failed: what the database says is what holds.
      if (!this.get(record.id).run) await this.release(record.id, "The sandbox was paused");
    }
  }

  private async remove(record: SandboxRecord, how: string): Promise<void> {
    this.parts.records.delete(record);
    this.note(record.id, how);
    await Promise.all([
      this.release(record.id, `The sandbox ${how === "deleted" ? "was deleted" : how}`),
      this.parts.db.sync(),
    ]);
  }

  private async release(id: string, why: string): Promise<void> {
    const instance = this.instances.get(id);
    this.instances.delete(id);
    this.deadlines.clear(id);
    await instance?.stop(why);
  }

  private reschedule(record: SandboxRecord, seconds: number, mode: "set" | "extend"): SandboxRecord {
    const endAt = Date.now() + seconds * 1000;
    if (mode === "extend" && endAt <= record.endAt) return record;
    const settings = mode === "set" ? { ...record.settings, timeoutSeconds: seconds } : record.settings;
    const changed = this.parts.records.update(record, { endAt, settings });
    this.deadlines.set(record.id, endAt);
    return changed;
  }

  private expire(id: string): Promise<void> {
    return this.background(id, async (record) => {
      if (!record.run) return;
      const due = record.endAt <= Date.now();
      this.deadlines.set(id, due ? Date.now() + EXPIRY_RETRY_MS : record.endAt);
      if (due) await (record.settings.onTimeout === "pause" ? this.suspend(record) : this.remove(record, "expired"));
    });
  }

  private instanceOf(record: SandboxRecord): Instance {
    const instance = this.instances.get(record.id);
    if (instance) return instance;
    throw new AenvError("conflict", `it is paused. Run \`aenv resume ${record.id}\`, or connect to it`);
  }

  private change<T>(id: string, verb: string, work: (record: SandboxRecord) => Promise<T>): Promise<T> {
    return this.locks.run(id, () =>
      work(this.get(id)).catch((error: unknown) => {
        throw explain(`Cannot ${verb} the sandbox ${id}`, error);
      }),
    );
  }

  /** A change that nobody waits for. */
  private background(id: string, work: (record: SandboxRecord) => Promise<void>): Promise<void> {
    return this.locks
      .run(id, async () => {
        const record = this.parts.records.find(id);
        if (record) await work(record);
      })
      .catch((error: unknown) => this.note(id, `could not be stopped: ${messageOf(error)}`, "error"));
  }

  private note(id: string, event: string, level: "info" | "warn" | "error" = "info"): void {
    this.parts.log[level]({ sandbox: id }, `Sandbox ${event}`);
  }
}
