import { allFinished } from "../base/async.ts";
import { AenvError } from "../base/errors.ts";
import type { Snapshot } from "../db/manifest.ts";
import { qualify, unqualify } from "../db/project.ts";
import { type EgressRules, MAX_PAIRS, type Parent, type SandboxSettings, type Treatment } from "../db/sandbox.ts";
import type { SandboxRecord } from "../db/schema.ts";
import { checkName, DEFAULT_TAG } from "../storage/catalog/names.ts";
import type { Tagged } from "../storage/catalog/templates.ts";
import type { Guest } from "../vm/guest/command.ts";
import type { ForkOrder, ForkResults, SandboxSpec } from "./coordinator.ts";
import type { ReadyDrive, SandboxDrives, WantedDrive } from "./drives.ts";
import { checkVariables, defaultsOf } from "./identity.ts";
import type { Captured, CaptureMode, CaptureOrder, Lifecycle, PauseMode } from "./lifecycle.ts";
import type { CoreParts } from "./parts.ts";
import type { Premounted } from "./premounted.ts";
import type { Steps } from "./steps.ts";
import type { Supervisor } from "./supervisor.ts";

/** The shortest life that traffic gives a sandbox that it resumes. */
const WOKEN_SECONDS = 300;

export interface SandboxesParts
  extends CoreParts<
    | "coordinator"
    | "records"
    | "supervisor"
    | "events"
    | "snapshots"
    | "templates"
    | "storeSync"
    | "variants"
    | "recorder"
    | "histories"
    | "quotas"
    | "mounts"
  > {
  lifecycle: Lifecycle;
  drives: SandboxDrives;
  premounted: Premounted;
  steps: Steps;
}

/** What a child has over its parent's. */
export type ChildSettings = Partial<Pick<SandboxSettings, "metadata" | "envVars" | "key">> & Treatment;

export interface ForkOptions {
  count: number;
  /** From the capture after this step, and not from now. */
  atStep?: number;
  timeoutSeconds?: number;
  /** For every child. */
  shared?: ChildSettings;
  /** Over that, one for each. */
  children?: ChildSettings[];
  signal?: AbortSignal;
}

function overlaid(spec: SandboxSpec, { metadata, envVars, ...rest }: ChildSettings = {}): SandboxSpec {
  const { settings } = spec;
  const merged = { metadata: { ...settings.metadata, ...metadata }, envVars: { ...settings.envVars, ...envVars } };
  for (const [field, pairs] of Object.entries(merged)) {
    if (Object.keys(pairs).length > MAX_PAIRS)
      throw new AenvError("invalid", `${field}: with its parent's, a child would have over ${MAX_PAIRS}`);
  }
  return { ...spec, settings: { ...settings, ...rest, ...merged } };
}

/** What can be asked of a sandbox. Each call takes the sandbox's lock, and then makes its transitions. */
export class Sandboxes {
  private readonly supervisor: Supervisor;
  private readonly lifecycle: Lifecycle;

  constructor(private readonly parts: SandboxesParts) {
    this.supervisor = parts.supervisor;
    this.lifecycle = parts.lifecycle;
  }

  get(id: string): SandboxRecord {
    return this.supervisor.get(id);
  }

  /** The guest for traffic, once a pause or resume that is under way has ended. Traffic that `mayWake` can resume it. */
  async reach(record: SandboxRecord, mayWake: boolean): Promise<Guest | undefined> {
    const { id, settings } = record;
    await this.parts.steps.pending(id);
    if (!this.isUp(id)) {
      await this.supervisor.withLock(id, async () => {
        const current = mayWake ? this.parts.records.find(id) : undefined;
        if (!current || (await this.awake(current)).run || !settings.autoResume) return;
        await this.lifecycle.resume(current, Math.max(settings.timeoutSeconds, WOKEN_SECONDS));
      });
    }
    const instance = this.supervisor.running.get(id);
    if (!instance || instance.agent.closed.aborted) return undefined;
    instance.usedAt = Date.now();
    const note = (message: string): void => this.parts.events.add(id, message);
    const { agent, guestConfig } = instance;
    return { agent, defaults: defaultsOf(record, guestConfig), note, recorder: this.parts.recorder.of(record, agent) };
  }

  /** Resolves once any pause or resume that is under way has ended. */
  async whenStable(id: string): Promise<void> {
    if (!this.isUp(id)) await this.supervisor.withLock(id, async () => {});
  }

  /** If `signal` aborts first, no sandbox is left. */
  async create(
    reference: string,
    settings: SandboxSettings,
    wanted: WantedDrive[],
    signal?: AbortSignal,
  ): Promise<SandboxRecord> {
    using pins = new DisposableStack();
    const tagged = this.resolve(reference, settings.project);
    const [origin, drives] = await allFinished([
      this.parts.variants.hold(tagged, signal, settings.machine).then((held) => pins.use(held)),
      this.parts.drives.convert(wanted, pins, { signal }),
    ]);
    this.parts.storeSync.recordedReads.onStart(origin.manifest);
    const alias = tagged.template.name && unqualify(settings.project, tagged.template.name);
    const spec = { templateId: tagged.template.id, alias, settings, parent: tagged.parent };
    const start = (snapshot: Snapshot): Promise<SandboxRecord> =>
      this.lifecycle.create(snapshot, spec, { signal, drives });
    // A snapshot's processes must not run in any guest but its users'.
    return await (tagged.template.kind === "template"
      ? this.parts.premounted.use(origin, drives, start)
      : start(origin));
  }

  /** One capture, then `count` children that start, or fail, each on its own. They are in the order of `children`. */
  async fork(id: string, { count, signal, atStep, ...options }: ForkOptions): Promise<ForkResults> {
    const { templateId, alias, settings, snapshotId } = this.get(id);
    const timeoutSeconds = options.timeoutSeconds ?? settings.timeoutSeconds;
    const volumeMounts = settings.volumeMounts?.map((mount) => ({ ...mount, access: "copy" as const }));
    const parent: Parent = { kind: "sandbox", id };
    const inherited = { ...settings, timeoutSeconds, volumeMounts, recovered: undefined, moves: undefined };
    const spec = overlaid({ templateId, alias, parent, settings: inherited }, options.shared);
    const specs = options.children?.map((child) => overlaid(spec, child));
    const manifest = this.parts.snapshots.manifest(snapshotId);
    for (const each of specs ?? [spec]) checkVariables({ ...each, id }, manifest);

    using snapshot = await (atStep === undefined ? this.capture(id, "fork", {}) : this.parts.steps.hold(id, atStep));
    const lineage = snapshot.cursor && { parentId: id, cursor: snapshot.cursor, atStep };
    const start = async (node: string | undefined, share: Pick<ForkOrder, "spec" | "count">): Promise<ForkResults> => {
      const order = { ...share, spec: { ...share.spec, lineage }, snapshot, signal };
      return (node && (await this.forkOn(node, order))) || this.forkHere(order);
    };
    const shares = [...this.parts.coordinator.placeForks(snapshot.manifest, spec, count)].flatMap(([node, share]) =>
      specs
        ? specs.splice(0, share).map((own) => start(node, { spec: own, count: 1 }))
        : [start(node, { spec, count: share })],
    );
    return (await Promise.all(shares)).flat();
  }

  /** Starts this host's share of a fork, of a snapshot that the caller holds. */
  forkHere({ snapshot, spec, count, signal }: ForkOrder): Promise<ForkResults> {
    return Promise.allSettled(Array.from({ length: count }, () => this.lifecycle.create(snapshot, spec, { signal })));
  }

  /** Mounts an image in a running sandbox. Its processes and connections go on. */
  async attach(id: string, wanted: WantedDrive, signal?: AbortSignal): Promise<ReadyDrive> {
    const { drives } = this.parts;
    // Before a conversion, which may take minutes and must not hold the lock.
    await this.supervisor.change(id, "attach a drive to", async (record) => {
      if (!record.dormant) this.supervisor.instanceOf(record);
    });
    using pins = new DisposableStack();
    const { project } = this.get(id).settings;
    await this.parts.quotas.checkStorage(project);
    const [ready] = (await drives.convert([{ ...wanted, project }], pins, { signal })) as [ReadyDrive];
    await this.supervisor.change(id, "attach a drive to", async (found) => {
      const record = await this.awake(found);
      if (await drives.attach(record, ready)) await this.lifecycle.noteDrive(record, ready);
    });
    return ready;
  }

  /** The sandbox runs on. The snapshot outlives it, and belongs to its project. */
  async snapshot(id: string, wanted: CaptureMode & { name?: string; key?: string }): Promise<Tagged> {
    const { templates } = this.parts;
    const owner = { project: this.get(id).settings.project, key: wanted.key };
    const { name: given, tag = DEFAULT_TAG } = wanted.name ? checkName(wanted.name) : {};
    const name = given && qualify(owner.project, given);
    if (name) templates.checkAvailable(name, "snapshot");
    using taken = await this.capture(id, "snapshot", { memory: wanted.memory, name: { name, owner, tags: [tag] } });
    return templates.resolve(`${taken.templateId}:${tag}`);
  }

  /** Replaces the sandbox's memory and files with a snapshot's. It keeps its ID, tokens, settings, drives and deadline. */
  async rollback(id: string, reference: string): Promise<SandboxRecord> {
    const { volumeMounts, machine, project } = this.get(id).settings;
    if (volumeMounts?.length)
      throw new AenvError("invalid", "aenv does not support rolling back a sandbox that has volumes");
    const tagged = this.resolve(reference, project);
    using pins = new DisposableStack();
    const size = tagged.template.kind === "template" ? machine : undefined;
    const origin = pins.use(await this.parts.variants.hold(tagged, undefined, size));
    return await this.supervisor.change(id, "roll back", async (record) => {
      const drives = await this.parts.drives.keptOver(record, origin.manifest.drives ?? [], pins);
      return await this.lifecycle.rollBack(record, origin, tagged.parent, drives);
    });
  }

  pause(id: string, options: PauseMode & { requireHealthyGuest?: boolean } = {}): Promise<void> {
    return this.supervisor.change(id, "pause", async (found) => {
      if (found.dormant && options.memory !== false) return this.lifecycle.pause(found);
      const record = await this.awake(found);
      if (options.requireHealthyGuest) await this.supervisor.instanceOf(record).agent.check();
      await this.lifecycle.pause(record, { memory: options.memory, warm: options.warm });
    });
  }

  /** Makes a running sandbox dormant, if `agreed` says so once it has the lock. A failure is only logged. */
  makeDormant(id: string, reason: string, agreed: () => Promise<boolean> = async () => true): Promise<void> {
    return this.supervisor.background(id, async (record) => {
      if (record.run && (await agreed())) await this.lifecycle.sleep(record, reason);
    });
  }

  /** Resumes the sandbox if it is dormant. */
  async wake(id: string): Promise<void> {
    await this.supervisor.change(id, "resume", (record) => this.awake(record));
  }

  /** Resumes the sandbox if it is paused, and gives it at least `seconds` more. */
  connect(
    id: string,
    seconds: number,
    options: CaptureMode & { autoPause?: boolean } = {},
  ): Promise<{ record: SandboxRecord; resumed: boolean }> {
    const { lifecycle } = this;
    return this.supervisor.change(id, "resume", async (found) => {
      const { autoPause, memory } = options;
      const onTimeout = autoPause === undefined ? found.settings.onTimeout : autoPause ? "pause" : "kill";
      const record = { ...found, settings: { ...found.settings, onTimeout } };
      if (found.run) {
        if (onTimeout !== found.settings.onTimeout)
          this.parts.records.apply(found, { type: "configure", settings: record.settings });
        return { record: lifecycle.reschedule(record, seconds, "extend"), resumed: false };
      }
      const how = memory === false && !found.dormant ? "reboot" : "resume";
      return { record: await lifecycle[how](record, seconds), resumed: true };
    });
  }

  /** Makes the sandbox expire `seconds` from now; with "extend", only if that is later. */
  async setTimeout(id: string, seconds: number, mode: "set" | "extend"): Promise<void> {
    await this.supervisor.change(id, "set the timeout of", async (record) => {
      if (!record.dormant) this.supervisor.instanceOf(record);
      this.lifecycle.reschedule(record, seconds, mode);
    });
  }

  setEgress(id: string, rules: EgressRules | undefined): Promise<void> {
    return this.supervisor.change(id, "change the network of", (record) => this.lifecycle.restrict(record, rules));
  }

  patchParams(id: string, patch: Record<string, unknown>): Promise<Record<string, unknown>> {
    return this.supervisor.change(id, "change the params of", async (record) =>
      this.lifecycle.patchParams(await this.awake(record), patch),
    );
  }

  delete(id: string): Promise<void> {
    return this.supervisor.change(id, "delete", (record) => this.lifecycle.delete(record, "deleted"));
  }

  private isUp(id: string): boolean {
    return this.supervisor.running.has(id) && !this.lifecycle.pausing.has(id);
  }

  private async awake(record: SandboxRecord): Promise<SandboxRecord> {
    return record.dormant ? this.lifecycle.resume(record, 0) : record;
  }

  private capture(id: string, purpose: "fork" | "snapshot", order: CaptureOrder): Promise<Captured> {
    return this.supervisor.change(id, purpose, async (record) => {
      await this.parts.quotas.checkStorage(record.settings.project);
      return this.lifecycle.capture(await this.awake(record), { ...order, purpose });
    });
  }

  /** Undefined if the children could not be sent there. */
  private forkOn(node: string, order: ForkOrder): Promise<ForkResults | undefined> {
    const { coordinator, histories } = this.parts;
    const { lineage } = order.spec;
    return coordinator.forkOn(node, { ...order, history: lineage && histories.inherited(lineage) });
  }

  /** The parent is named as `project` knows it. */
  private resolve(reference: string, project: string | undefined): Tagged & { parent: Parent } {
    const { template, tag } = this.parts.templates.resolve(reference);
    if (template.kind === "volume") throw new AenvError("invalid", "A volume cannot be started. Mount it instead");
    return {
      template,
      tag,
      parent: { kind: template.kind, id: `${unqualify(project, template.name ?? template.id)}:${tag.tag}` },
    };
  }
}
