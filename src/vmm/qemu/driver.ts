import { openSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { Child } from "../../../native-ffi/shim/child.ts";
import { Descriptor, type Shim } from "../../../native-ffi/shim/shim.ts";
import { startOrKill } from "../failure.ts";
import { PageTracker } from "../page-tracker.ts";
import type { BootFiles, Machine, Vm, Vmm, VmmIdentity, VmSite } from "../vmm.ts";
import { bootArguments, MEMORY_FILE, restoreArguments, STATE_FD } from "./arguments.ts";
import { Monitor } from "./monitor.ts";
import { QemuVm } from "./vm.ts";

const MONITOR_SOCKET = "monitor.sock";

export class Qemu implements Vmm {
  constructor(
    private readonly shim: Shim,
    readonly program: string,
    readonly identity: VmmIdentity,
  ) {}

  async boot(site: VmSite, machine: Machine, files: BootFiles): Promise<Vm> {
    const process = await this.spawn(site, bootArguments(this.identity, machine, site.disks, files), []);
    return startOrKill(process, () => this.adopt(site.folder, machine, process));
  }

  async restore(site: VmSite, machine: Machine, memory: string, state: Uint8Array): Promise<Vm> {
    symlinkSync(memory, join(site.folder, MEMORY_FILE));
    writeFileSync(join(site.folder, "state"), state);
    using stateFile = new Descriptor(openSync(join(site.folder, "state"), "r"));
    const process = await this.spawn(site, restoreArguments(this.identity, machine, site.disks), [stateFile.fd]);
    return await startOrKill(process, async () => {
      const vm = await this.adopt(site.folder, machine, process);
      await vm.monitor.load(STATE_FD);
      await vm.resume();
      return vm;
    });
  }

  async adopt(folder: string, machine: Machine, process: Child): Promise<QemuVm> {
    const monitor = await Monitor.connect(join(folder, MONITOR_SOCKET));
    return new QemuVm(process, monitor, folder, new PageTracker(this.shim, machine));
  }

  /** QEMU inherits a socket that is listening already, so nobody polls for it. */
  private async spawn({ folder, namespace }: VmSite, args: string[], files: number[]): Promise<Child> {
    using monitor = new Descriptor(this.shim.call("listen_unix", join(folder, MONITOR_SOCKET)));
    const descriptors = [monitor.fd, ...files];
    const argv = [this.program, ...args];
    return await Child.spawn(this.shim, { argv, cwd: folder, namespace, descriptors, keepStdout: true });
  }
}
