import { existsSync } from "node:fs";
import { totalmem } from "node:os";
import { join } from "node:path";
import { AenvError, messageOf } from "../../base/errors.ts";
import type { Logger } from "../../base/log.ts";
import { CONTROL_PATH } from "../../storage/block/ublk/abi.ts";
import { KSM_PROBLEMS, ksmState, startKsm } from "./ksm.ts";
import { pageBytes, raiseOpenFiles } from "./libc.ts";
import { describeLow, FILES_PER_SANDBOX, lowLimits, raiseLimits, sandboxesFor } from "./limits.ts";
import { pageSizeProblem } from "./page-size.ts";
import { guardUdev, HIDDEN_UDEV, udevState } from "./udev.ts";

export interface Host {
  root: string;
  memoryBytes: number;
  reloadUdev?: () => Promise<void>;
}

/** Sets up what a server needs of its host. What the host does not allow is a warning. Only a wrong page size stops it. */
export class HostSetup {
  private readonly sandboxes: number;

  constructor(
    private readonly log: Logger,
    private readonly host: Host = { root: "/", memoryBytes: totalmem() },
  ) {
    this.sandboxes = sandboxesFor(host.memoryBytes);
  }

  /** Before the storage daemon starts, which inherits the limit of open files and makes the devices. */
  async begin({ ublk, pageMerging }: { ublk: boolean; pageMerging?: boolean }): Promise<void> {
    const unfit = pageSizeProblem(pageBytes());
    if (unfit) throw new AenvError("unsupported", `${unfit.text}: ${unfit.fix}`);
    this.raise();
    const wanted = FILES_PER_SANDBOX * this.sandboxes;
    const files = raiseOpenFiles(wanted);
    if (files < wanted) {
      const next = `Give it a limit of ${wanted}, or the capability CAP_SYS_RESOURCE`;
      this.log.warn(`The server may open ${files} files, which a full host can exceed, and cannot raise that. ${next}`);
    }
    if (ublk) await this.guardDisks();
    if (pageMerging) this.mergePages();
  }

  /** Once the firewall is loaded, since its modules bring limits of their own. */
  finish(): void {
    this.raise();
    for (const low of lowLimits(this.host.root, this.sandboxes))
      this.log.warn(`${describeLow(low)}. The server cannot raise it. On the host: ${low.fix}`);
  }

  private raise(): void {
    for (const { name, value, wanted } of raiseLimits(this.host.root, this.sandboxes))
      this.log.info(`Raised ${name} from ${value} to ${wanted}`);
  }

  private mergePages(): void {
    const state = ksmState(this.host.root);
    try {
      if (state === "stopped") startKsm(this.host.root);
      if (state === "stopped" || state === "running") this.log.info("Page merging is on");
      else this.log.warn(`${KSM_PROBLEMS[state].text}: ${KSM_PROBLEMS[state].fix}`);
    } catch (error) {
      this.log.warn(`Cannot start KSM, so no pages are merged: ${messageOf(error)}: ${KSM_PROBLEMS["read-only"].fix}`);
    }
  }

  /** Even without the module, which may be loaded by the time that a storage daemon is replaced. */
  private async guardDisks(): Promise<void> {
    const { root, reloadUdev } = this.host;
    try {
      const state = udevState(root);
      if (state === "unguarded") await guardUdev(root, reloadUdev);
      if (state === "hidden" && existsSync(join(root, CONTROL_PATH)))
        this.log.warn(`${HIDDEN_UDEV.text}: ${HIDDEN_UDEV.fix}`);
    } catch (error) {
      const next = "Make /run/udev writable, or set AENV_BLOCK_EXPORT=fuse";
      this.log.warn(`Cannot keep udev from reading guests' disks: ${messageOf(error)}. ${next}`);
    }
  }
}
