import { AenvError } from "../base/errors.ts";
import { type Blueprint, megabytes } from "../catalog/manifest.ts";
import type { Templates } from "../catalog/templates.ts";
import { Accounts } from "../guest/accounts.ts";
import { type Guest, resolvePath } from "../guest/command.ts";
import { convertImage } from "../image/convert.ts";
import type { Image } from "../image/image.ts";
import type { Capturer } from "../sandbox/capture.ts";
import type { Launcher } from "../sandbox/launcher.ts";
import type { Build } from "./build.ts";
import { provision, SDK_USER } from "./provision.ts";
import { follow, startShell } from "./shell.ts";
import { type Startup, startUp } from "./startup.ts";
import type { Workbench } from "./workbench.ts";

export interface Recipe extends Startup {
  image(signal: AbortSignal): Promise<Image>;
  /** E2B runs commands as `user`; Docker as the image's User, else root. */
  dialect: "e2b" | "docker";
}

export interface BuilderParts {
  workbench: Workbench;
  launcher: Launcher;
  capturer: Capturer;
  templates: Templates;
  applierPath: string;
}

/** Turns a recipe into a template: convert the image, boot it, make it ready, capture it. */
export class Builder {
  constructor(private readonly parts: BuilderParts) {}

  async run(build: Build, recipe: Recipe, signal: AbortSignal): Promise<void> {
    const { workbench, launcher, capturer, templates, applierPath } = this.parts;
    const { name, tags, ...shape } = build.target;
    const log = (line: string): void => build.log(line);
    using pins = new DisposableStack();

    const image = await recipe.image(signal);
    log(`Using ${image.reference} (${image.digest})`);
    const conversion = { stacks: workbench.stacks(pins), applierPath, signal, onProgress: log };
    const layers = await convertImage(image, { ...conversion, sizeBytes: megabytes(shape.diskSizeMB) });

    log("Booting");
    const { env, user, workdir } = image.config;
    const defaults = { env, workdir, user: recipe.dialect === "e2b" ? SDK_USER : user || "root" };
    const blueprint: Omit<Blueprint, "agentProtocol"> = {
      ...shape,
      defaults,
      image: { reference: image.reference, digest: image.digest },
    };
    await using instance = await launcher.boot(blueprint, layers, { hostname: build.templateId, published: env });
    const abort = (): void => instance.agent.close(signal.reason);
    signal.addEventListener("abort", abort);
    pins.defer(() => signal.removeEventListener("abort", abort));

    build.step = "finalize";
    const guest = { agent: instance.agent, defaults };
    await prepare(guest, recipe.dialect);
    await startUp(guest, recipe, log);
    // What a first command reads is then in the snapshot, shared by every sandbox.
    await follow(await startShell(guest, "true"));

    log("Taking the snapshot");
    using _ = await capturer.capture(instance, {
      final: true,
      id: build.id,
      record: ({ id }) => templates.publish({ kind: "template", name, tags, snapshotId: id }),
    });
  }
}

async function prepare({ agent, defaults }: Guest, dialect: Recipe["dialect"]): Promise<void> {
  using files = await agent.files();
  await provision(files, { sudo: dialect === "e2b" });
  const account = (await Accounts.read(files)).find(defaults.user);
  if (!account) throw new AenvError("invalid", `The image's user '${defaults.user}' is not in its /etc/passwd`);
  if (defaults.workdir) await files.makeFolder(resolvePath(undefined, account, defaults), account);
}
