import { Semaphore } from "../base/async.ts";
import { AenvError, messageOf } from "../base/errors.ts";
import type { Logger } from "../base/log.ts";
import type { Shape } from "../catalog/manifest.ts";
import { checkName, checkTag, DEFAULT_TAG, splitName } from "../catalog/names.ts";
import { type Templates, templateIdOf } from "../catalog/templates.ts";
import { Build } from "./build.ts";
import type { Builder, Recipe } from "./builder.ts";

/** As E2B's, with a sparse disk. */
export const DEFAULT_SHAPE: Shape = { cpuCount: 2, memoryMB: 1024, diskSizeMB: 65536 };
/** How long a build that has ended, or was never started, can be asked about. */
const REMEMBER_MS = 3_600_000;
const MAX_BUILDS = 20_000;

/** The builds that this run of the server knows: requested, queued, running and lately ended. */
export class Builds {
  private readonly builds = new Map<string, Build>();
  private readonly running = new Set<Promise<void>>();
  private readonly stopping = new AbortController();
  private readonly queue: Semaphore;

  constructor(
    private readonly builder: Builder,
    private readonly templates: Templates,
    concurrency: number,
    private readonly log: Logger,
  ) {
    this.queue = new Semaphore(concurrency);
  }

  request(wanted: { name: string; tags?: string[] } & Partial<Shape>): Build {
    const { name, tag } = checkName(wanted.name);
    this.templates.checkAvailable(name, "template");
    const tags = new Set([...(tag ? [tag] : []), ...(wanted.tags ?? []).map(checkTag)]);
    this.forgetOld();
    const build = new Build(templateIdOf(name), {
      name,
      tags: tags.size > 0 ? [...tags] : [DEFAULT_TAG],
      cpuCount: wanted.cpuCount ?? DEFAULT_SHAPE.cpuCount,
      memoryMB: wanted.memoryMB ?? DEFAULT_SHAPE.memoryMB,
      diskSizeMB: wanted.diskSizeMB ?? DEFAULT_SHAPE.diskSizeMB,
    });
    this.builds.set(build.id, build);
    return build;
  }

  /** `buildId` may be `latest`. */
  find(template: string, buildId: string): Build | undefined {
    const { name } = splitName(template);
    const candidates = buildId === "latest" ? [...this.builds.values()] : [this.builds.get(buildId)];
    return candidates.findLast((build) => build?.templateId === name || build?.target.name === name);
  }

  /** Resolves when the build has ended, either way. */
  start(build: Build, recipe: Recipe): Promise<void> {
    if (build.status !== "waiting") throw new AenvError("conflict", `The build ${build.id} was started already`);
    build.status = "building";
    const run = this.queue
      .run(() => {
        this.stopping.signal.throwIfAborted();
        return this.builder.run(build, recipe, this.stopping.signal);
      })
      .then(
        () => build.finish(),
        (error: unknown) => build.finish(messageOf(error)),
      )
      .then(() => {
        this.running.delete(run);
        const fields = { template: build.target.name, build: build.id };
        this.log.info(fields, build.failure ? `Build failed: ${build.failure}` : "Template ready");
      });
    this.running.add(run);
    return run;
  }

  async stop(): Promise<void> {
    this.stopping.abort(new AenvError("unreachable", "The server is stopping. Start the build again"));
    await Promise.all(this.running);
  }

  private forgetOld(): void {
    for (const build of this.builds.values()) {
      const crowded = this.builds.size >= MAX_BUILDS && build.status !== "waiting";
      if (build.status !== "building" && (crowded || Date.now() - build.changedAt > REMEMBER_MS)) {
        this.builds.delete(build.id);
      }
    }
    if (this.builds.size >= MAX_BUILDS) throw new AenvError("exhausted", `${MAX_BUILDS} builds are queued already`);
  }
}
