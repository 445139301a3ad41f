import { AenvError } from "../base/errors.ts";
import { type Blueprint, megabytes, type Snapshot } from "../catalog/manifest.ts";
import { type Guest, resolvePath } from "../guest/command.ts";
import type { Capturer } from "../sandbox/capture.ts";
import { accountOf } from "./actions.ts";
import type { Job } from "./job.ts";
import { stopOnAbort } from "./machines.ts";
import type { Heritage, StageState } from "./origins.ts";
import { provision } from "./provision.ts";
import { follow, startShell } from "./shell.ts";
import { Stages, type StagesParts } from "./stages.ts";
import { startUp, startupOf } from "./startup.ts";

export interface BuilderParts extends StagesParts {
  capturer: Capturer;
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
      if (steps.length > 0 || "stage" in origin) linger(pins);
      throw error;
    } finally {
      linger(sourcePins);
    }
  }

  private async buildDisk(job: Job, pins: DisposableStack, sourcePins: DisposableStack): Promise<StageState> {
    await using stages = new Stages(this.parts, job, sourcePins);
    return await stages.build(job.recipe.stage, pins);
  }

  /** Boots afresh, so that the template is the same whichever steps were cached. */
  private async finish(job: Job, state: StageState, publish: (snapshot: Snapshot) => void): Promise<void> {
    const { launcher, capturer } = this.parts;
    const [{ id, templateId }] = job.builds;
    const { layers, diskSizeMB, heritage, settings } = state;
    const { user, workdir, env } = settings;
    const defaults = { user, workdir, env };
    const startup = startupOf(job.recipe, state);

    job.step = "finalize";
    job.log("Booting");
    const inherited: Heritage = { ...heritage, startup };
    const blueprint: Omit<Blueprint, "agentProtocol"> = { ...job.shape, ...inherited, diskSizeMB, defaults };
    await using instance = await launcher.boot(blueprint, layers, { hostname: templateId, published: env });
    stopOnAbort(instance, job.signal);

    const guest = { agent: instance.agent, defaults };
    await prepare(guest, job);
    await startUp(guest, startup, (line) => job.log(line));
    // What a first command reads is then in the snapshot, shared by every sandbox.
    await follow(await startShell(guest, "true"));

    job.log("Taking the snapshot");
    using _ = await capturer.capture(instance, { final: true, sync: true, id, record: publish });
  }
}

async function prepare({ agent, defaults }: Guest, { recipe, builds }: Job): Promise<void> {
  using files = await agent.files();
  await provision(files, { user: true, sudo: recipe.dialect === "e2b" });
  const account = await accountOf(files, defaults.user);
  if (defaults.workdir) await files.makeFolder(resolvePath(undefined, account, defaults), account);

  const { minFreeDiskMb } = builds[0].target;
  const freeMb = Math.floor((await files.usage("/")).free / megabytes(1));
  if (freeMb < minFreeDiskMb) {
    const next = "Build from an image, with a larger diskSizeMB";
    throw new AenvError("no_space", `The disk has ${freeMb} MB free, and minFreeDiskMb is ${minFreeDiskMb}. ${next}`);
  }
}
