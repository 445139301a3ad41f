/** Confines each VMM to a folder, a user and a cgroup of its own. docs/isolation.md describes the result. */
import { chmodSync, chownSync, existsSync, mkdirSync, openSync, readdirSync, rmSync, symlinkSync } from "node:fs";
import { chown, copyFile, rm, stat } from "node:fs/promises";
import { basename, join } from "node:path";
import { Child } from "../../native-ffi/shim/child.ts";
import { type JailStep, packPlan } from "../../native-ffi/shim/jail.ts";
import { Descriptor, type Shim } from "../../native-ffi/shim/shim.ts";
import { AenvError, explain } from "../base/errors.ts";
import { LINK } from "../guest/link.ts";
import type { Cgroups } from "./cgroups.ts";
import { type BootFiles, diskFile, type Launch, type VmSite } from "./vmm.ts";

/** After this much, nobody listens to a VMM or its guest's console any more. */
const MAX_OUTPUT: number = 256 << 10;
/** The jailer wants `<base>/<program>/<id>/root`. A link by that name leads back to the run's folder. */
const JAILER_BASE = "jailer";

export interface JailsParts {
  shim: Shim;
  cgroups: Cgroups;
  /** Holds a folder for each run, on tmpfs. */
  runs: string;
  firstUid: number;
}

/** The host's file behind each disk. One without is empty. */
export type DiskPaths = (string | undefined)[];

function diskSteps(disks: DiskPaths): JailStep[] {
  return disks.map((source, device) =>
    source ? { kind: "writable", name: diskFile(device), source } : { kind: "blank", name: diskFile(device) },
  );
}

/** One run's folder, which is its VMM's root. What is mounted there shows only to the VMM, and ends with it. */
export class Jail implements VmSite {
  readonly folder: string;
  private readonly early: JailStep[] = [];
  private process: Child | undefined;

  constructor(
    private readonly parts: JailsParts,
    private readonly id: string,
    private readonly uid: number,
    private readonly namespace: number,
    readonly disks: number,
  ) {
    this.folder = join(parts.runs, id);
    mkdirSync(this.folder);
  }

  /** Before `start`. Returns the names by which the VMM knows the files. */
  async admitForBoot(disks: DiskPaths, files: BootFiles): Promise<BootFiles> {
    this.early.push(...diskSteps(disks));
    const names = { kernel: "kernel", initramfs: "initramfs" } as const;
    for (const name of Object.values(names)) {
      const [source, copy] = [files[name], join(this.folder, name)];
      const anyoneReads = ((await stat(source)).mode & 0o004) !== 0;
      if (anyoneReads) this.early.push({ kind: "read-only", name, source });
      else await copyFile(source, copy).then(() => chown(copy, this.uid, this.uid));
    }
    return names;
  }

  /** After `start`. Returns the name by which the VMM knows the memory file. */
  async admitForLoad(disks: DiskPaths, memory: { path: string; writable: boolean }): Promise<string> {
    if (!this.process?.alive) throw new AenvError("internal", "The VMM ended before it was given its guest");
    const name = "memory";
    const steps = diskSteps(disks);
    steps.push({ kind: memory.writable ? "writable" : "read-only", name, source: memory.path });
    using process = new Descriptor(openSync(`/proc/${this.process.pid}`, "r"));
    await this.parts.shim.job("furnish", process.fd, packPlan(steps), this.uid).catch((error: unknown) => {
      throw explain("Cannot hand the VMM its disks and memory", error);
    });
    return name;
  }

  async start({ program, args, machine, files, ...options }: Launch): Promise<Child> {
    const { folder, namespace, uid } = this;
    const members = await this.parts.cgroups.create(this.id, machine).catch((error: unknown) => {
      throw explain("Cannot make a cgroup for the VMM", error);
    });
    const steps: JailStep[] = [
      ...members.map((source) => ({ kind: "cgroup", source }) as const),
      ...files.map((name) => ({ kind: "blank", name }) as const),
      { kind: "tap", name: LINK.tap },
      ...this.early,
    ];
    if (!program.jailer) {
      for (const source of program.needs) steps.push({ kind: "read-only", name: source.slice(1), source });
      steps.push({ kind: "enter" });
    }
    const argv = [...(program.jailer ? this.jailerCommand(program.jailer, program.path) : [program.path]), ...args];
    chownSync(folder, uid, uid);
    const jail = { steps, uid };
    this.process = await Child.spawn(this.parts.shim, {
      ...options,
      argv,
      cwd: folder,
      namespace,
      jail,
      // The console, where a kernel that panics says why.
      keepStdout: true,
      maxOutput: MAX_OUTPUT,
    });
    return this.process;
  }

  seal(): void {
    const { folder } = this;
    for (const unused of [JAILER_BASE, "run", "dev/userfaultfd"])
      rmSync(join(folder, unused), { recursive: true, force: true });
    for (const path of ["", "dev", "dev/net"].map((name) => join(folder, name)).filter((each) => existsSync(each))) {
      chownSync(path, 0, 0);
      chmodSync(path, 0o755);
    }
  }

  private jailerCommand(jailer: string, program: string): string[] {
    const base = join(this.folder, JAILER_BASE);
    const parent = join(base, basename(program), this.id);
    mkdirSync(parent, { recursive: true });
    symlinkSync(this.folder, join(parent, "root"));
    const user = ["--uid", `${this.uid}`, "--gid", `${this.uid}`];
    return [jailer, "--id", this.id, "--exec-file", program, ...user, "--chroot-base-dir", base, "--"];
  }
}

export class Jails {
  constructor(private readonly parts: JailsParts) {}

  /** It goes with `owned`. No two VMMs have the same network slot, so its number makes their users differ. */
  open(id: string, slot: { index: number; namespace: number }, disks: number, owned: AsyncDisposableStack): Jail {
    this.adopt(id, owned);
    return new Jail(this.parts, id, this.parts.firstUid + slot.index, slot.namespace, disks);
  }

  /** A run's folder. It and the run's cgroup go with `owned`. */
  adopt(id: string, owned: AsyncDisposableStack): string {
    owned.defer(() => this.parts.cgroups.remove(id));
    return owned.adopt(join(this.parts.runs, id), (folder) => rm(folder, { recursive: true, force: true }));
  }

  /** Removes the folders and cgroups of all other runs, whose VMMs must have ended. */
  async sweep(kept: ReadonlySet<string>): Promise<void> {
    const { runs, cgroups } = this.parts;
    for (const id of readdirSync(runs)) if (!kept.has(id)) rmSync(join(runs, id), { recursive: true, force: true });
    await cgroups.sweep(kept);
  }
}
