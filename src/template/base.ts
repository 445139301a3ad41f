import { AenvError } from "../base/errors.ts";
import type { Snapshots } from "../catalog/snapshots.ts";
import type { Template, Templates } from "../catalog/templates.ts";
import { builtinImage } from "../image/builtin.ts";
import { type VmmIdentity, whyIncompatible } from "../vmm/vmm.ts";
import type { Builds } from "./builds.ts";

export const BASE_TEMPLATE = "base";

/** Keeps the template `base` in existence, from the built-in image, unless the user has put another in its place. */
export class BaseTemplate {
  constructor(
    private readonly templates: Templates,
    private readonly snapshots: Snapshots,
    private readonly builds: Builds,
    private readonly vmm: VmmIdentity,
  ) {}

  /** Deletes any template. In the place of `base`, the built-in one comes back. */
  async delete(template: Template): Promise<void> {
    await this.templates.delete(template);
    if (template.name === BASE_TEMPLATE) await this.ensure();
  }

  async ensure(): Promise<void> {
    const image = await builtinImage();
    const template = this.templates.find(BASE_TEMPLATE);
    const current = template && this.snapshots.manifest(this.templates.describe(template).tag.snapshotId);
    if (current && current.image?.reference !== image.reference) return;
    if (current?.image?.digest === image.digest && !whyIncompatible(current.vmm, this.vmm)) return;

    const build = this.builds.request({ name: BASE_TEMPLATE, cpuCount: 1, memoryMB: 512 });
    await this.builds.start(build, { image: async () => image, dialect: "docker" });
    if (build.failure) throw new AenvError("internal", `Cannot build the template base: ${build.failure}`);
  }
}
