import { AenvError } from "../base/errors.ts";
import { megabytes, type Snapshot } from "../db/manifest.ts";
import type { GuestFiles } from "../vm/guest/files.ts";
import { type BakeParts, bake } from "./bake.ts";
import { Assembly } from "./compose/assembly.ts";
import { isStack } from "./compose/recipe.ts";
import { initChoice } from "./init.ts";
import type { Job } from "./job.ts";
import type { StageState } from "./origins.ts";
import { Stages, type StagesParts } from "./stages.ts";
import { startupOf } from "./startup.ts";

export interface BuilderParts extends StagesParts, BakeParts {
  /** Whether a template that an SDK builds gets its image's systemd unasked. */
  sdkInit: boolean;
}

/** How long the layers that no template holds stay cached: a failed build's, and those of stages copied from. */
const LINGER_MS = 3_600_000;

function linger(pins: DisposableStack): void {
  const kept = pins.move();
  setTimeout(() => kept.dispose(), LINGER_MS).unref();
}

/** Turns a recipe into a snapshot: build its disk, boot that, make it ready, capture it. */
export class Builder {
  constructor(private readonly parts: BuilderParts) {}

  /** `publish` is called in the transaction that stores the snapshot. */
  async run(job: Job, publish: (snapshot: Snapshot) => void): Promise<void> {
    using pins = new DisposableStack();
    const sourcePins = new DisposableStack();
    try {
      await this.finish(job, await this.buildDisk(job, pins, sourcePins), publish);
    } catch (error) {
      const { origin, steps } = job.recipe.stage;
      if (steps.length > 0 || "stage" in origin || "dockerfile" in origin || isStack(job.recipe)) linger(pins);
      throw error;
    } finally {
      linger(sourcePins);
    }
  }

  private async buildDisk(job: Job, pins: DisposableStack, sourcePins: DisposableStack): Promise<StageState> {
    const { diskCache, images, uploads } = this.parts;
    const { project } = job.builds[0].target.owner;
    const parts = {
      ...this.parts,
      diskCache: diskCache.of(project),
      images: images.of(project),
      uploads: uploads.of(project),
    };
    await using stages = new Stages(parts, job, sourcePins);
    const { recipe } = job;
    const state = await stages.build(recipe.stage, pins);
    return isStack(recipe) ? await new Assembly(parts, job, recipe, state).build(stages, pins, sourcePins) : state;
  }

  /** Boots afresh, so that the template is the same whichever steps were cached. */
  private async finish(job: Job, state: StageState, publish: (snapshot: Snapshot) => void): Promise<void> {
    const [{ id, templateId, target }] = job.builds;
    const { layers, diskSizeMB, buildInfo, settings } = state;
    const { user, workdir, env } = settings;
    const startup = startupOf(job.recipe, state);
    job.step = "finalize";
    using _ = await bake(this.parts, {
      guestConfig: { ...job.shape, ...buildInfo, templateId, startup, diskSizeMB, defaults: { user, workdir, env } },
      layers,
      hostname: templateId,
      id,
      sudo: job.recipe.dialect === "e2b",
      init: initChoice(job.recipe, buildInfo, this.parts.sdkInit),
      check: (files) => checkFreeSpace(files, target.minFreeDiskMb),
      record: publish,
      log: (line) => job.log(line),
      signal: job.signal,
    });
  }
}

async function checkFreeSpace(files: GuestFiles, minFreeDiskMb: number): Promise<void> {
  const freeMb = Math.floor((await files.usage("/")).free / megabytes(1));
  if (freeMb < minFreeDiskMb) {
    const next = "Build from an image, with a larger diskSizeMB";
    throw new AenvError("no_space", `The disk has ${freeMb} MB free, and minFreeDiskMb is ${minFreeDiskMb}. ${next}`);
  }
}
