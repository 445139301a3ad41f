/** Another architecture's packages, from the host's sources. They are only unpacked, and the host's dpkg never hears of them. */
import { existsSync, mkdirSync, readdirSync, renameSync, rmSync } from "node:fs";
import { join } from "node:path";
import { need, run } from "./tools.ts";

export class ForeignPackages {
  private updated = false;

  /** `folder` holds apt's lists, and all that is unpacked. Remove it to move to later versions. */
  constructor(
    private readonly architecture: string,
    private readonly folder: string,
  ) {}

  /** Options that make apt see that architecture alone. */
  aptOptions(): string[] {
    const state = join(this.folder, "apt");
    const options = [
      `APT::Architecture=${this.architecture}`,
      `APT::Architectures=${this.architecture}`,
      `Dir::State::Lists=${join(state, "lists")}`,
      "Dir::State::status=/dev/null",
      `Dir::Cache=${state}`,
    ].flatMap((option) => ["-o", option]);
    if (!this.updated) {
      mkdirSync(join(state, "lists/partial"), { recursive: true });
      // A source may lack this architecture. A download that needs it fails by itself.
      Bun.spawnSync([need("apt-get", "apt"), ...options, "-qq", "update"]);
      this.updated = true;
    }
    return options;
  }

  /** The root of one package's files, with the package itself as `package.deb`. */
  unpacked(name: string): string {
    const tree = join(this.folder, "packages", name);
    if (existsSync(tree)) return tree;
    const partial = `${tree}.partial`;
    rmSync(partial, { recursive: true, force: true });
    mkdirSync(partial, { recursive: true });
    run([need("apt-get", "apt"), ...this.aptOptions(), "-q", "download", name], { cwd: partial });
    const archive = readdirSync(partial).find((file) => file.endsWith(".deb")) ?? "";
    run([need("dpkg-deb", "dpkg"), "-x", archive, "."], { cwd: partial });
    renameSync(join(partial, archive), join(partial, "package.deb"));
    renameSync(partial, tree);
    return tree;
  }
}
