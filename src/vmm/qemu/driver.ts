import { openSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { Child } from "../../../native-ffi/shim/child.ts";
import { Descriptor, type Shim } from "../../../native-ffi/shim/shim.ts";
import { startOrKill } from "../failure.ts";
import { PageTracker } from "../page-tracker.ts";
import type { BootFiles, IdleVmm, Machine, Vm, Vmm, VmmIdentity, VmSite } from "../vmm.ts";
import { blockdevs, bootArguments, restoreArguments, STATE_FD } from "./arguments.ts";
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
    const process = await this.launch(site, bootArguments(this.identity, machine, site.disks, files), []);
    return startOrKill(process, () => this.adopt(site.folder, machine, process));
  }

  async spawn(site: VmSite, machine: Machine): Promise<IdleVmm> {
    const statePath = join(site.folder, "state");
    using stateFile = new Descriptor(openSync(statePath, "w+"));
    const process = await this.launch(site, restoreArguments(this.identity, machine, site.disks), [stateFile.fd]);
    const vm = await startOrKill(process, () => this.adopt(site.folder, machine, process));
    const { monitor } = vm;
    const load = async (memory: string, state: Uint8Array): Promise<Vm> => {
      writeFileSync(statePath, state);
      const backend = { "qom-type": "memory-backend-file", id: "ram", size: machine.memoryMB * 2 ** 20 };
      // QEMU runs commands in order, so none waits for the answer to the last.
      await Promise.all([
        monitor.execute("object-add", { ...backend, share: false, "mem-path": memory }),
        monitor.execute("qom-set", { path: "/machine", property: "memory-backend", value: "/objects/ram" }),
        ...blockdevs(site.disks).map((blockdev) => monitor.execute("blockdev-add", blockdev)),
        monitor.execute("x-exit-preconfig"),
        monitor.load(STATE_FD),
      ]);
      await vm.resume();
      return vm;
    };
    return { process, load: (memory, state) => startOrKill(process, () => load(memory, state)) };
  }

  async adopt(folder: string, machine: Machine, process: Child): Promise<QemuVm> {
    const monitor = await Monitor.connect(join(folder, MONITOR_SOCKET));
    return new QemuVm(process, monitor, folder, new PageTracker(this.shim, machine));
  }

  /** QEMU inherits a socket that is listening already, so nobody polls for it. */
  private async launch({ folder, namespace }: VmSite, args: string[], files: number[]): Promise<Child> {
    using monitor = new Descriptor(this.shim.call("listen_unix", join(folder, MONITOR_SOCKET)));
    const descriptors = [monitor.fd, ...files];
    const argv = [this.program, ...args];
    return await Child.spawn(this.shim, { argv, cwd: folder, namespace, descriptors, keepStdout: true });
  }
}
