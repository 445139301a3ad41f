import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { Child } from "../../../native-ffi/shim/child.ts";
import type { Shim } from "../../../native-ffi/shim/shim.ts";
import { LINK } from "../../guest/link.ts";
import { kernelCommandLine } from "../arch.ts";
import { startOrKill } from "../failure.ts";
import { PageTracker } from "../page-tracker.ts";
import {
  type BootFiles,
  diskFile,
  type IdleVmm,
  type Machine,
  type Vm,
  type Vmm,
  type VmmIdentity,
  type VmSite,
} from "../vmm.ts";
import { API_SOCKET, FirecrackerApi } from "./api.ts";
import { FirecrackerVm } from "./vm.ts";

export class Firecracker implements Vmm {
  constructor(
    private readonly shim: Shim,
    readonly program: string,
    readonly identity: VmmIdentity,
  ) {}

  async boot(site: VmSite, machine: Machine, files: BootFiles): Promise<Vm> {
    const { process, api } = await this.launch(site, { console: true });
    return startOrKill(process, async () => {
      const size = { vcpu_count: machine.cpuCount, mem_size_mib: machine.memoryMB };
      await api.call("PUT", "/machine-config", { ...size, track_dirty_pages: true });
      await api.call("PUT", "/boot-source", {
        kernel_image_path: files.kernel,
        initrd_path: files.initramfs,
        boot_args: kernelCommandLine(this.identity),
      });
      // The default cache type hides flushes from the guest.
      const drive = { is_root_device: false, is_read_only: false, cache_type: "Writeback" };
      // The guest knows them by this order.
      for (let device = 0; device < site.disks; device++) {
        const name = diskFile(device);
        await api.call("PUT", `/drives/${name}`, { drive_id: name, path_on_host: name, ...drive });
      }
      const link = { host_dev_name: LINK.tap, guest_mac: LINK.guestMac };
      await api.call("PUT", "/network-interfaces/net", { iface_id: "net", ...link });
      await api.call("PUT", "/balloon", { amount_mib: 0, deflate_on_oom: true, free_page_reporting: true });
      await api.call("PUT", "/actions", { action_type: "InstanceStart" });
      return this.adopt(site.folder, machine, process);
    });
  }

  async spawn(site: VmSite, machine: Machine): Promise<IdleVmm> {
    const { process, api } = await this.launch(site, { console: false });
    const load = async (memory: string, state: Uint8Array): Promise<Vm> => {
      writeFileSync(join(site.folder, "state"), state);
      await api.call("PUT", "/snapshot/load", {
        snapshot_path: "state",
        mem_backend: { backend_type: "File", backend_path: memory },
        track_dirty_pages: true,
        resume_vm: true,
      });
      return this.adopt(site.folder, machine, process);
    };
    return { process, load: (memory, state) => startOrKill(process, () => load(memory, state)) };
  }

  async adopt(folder: string, machine: Machine, process: Child): Promise<Vm> {
    return new FirecrackerVm(process, new FirecrackerApi(folder), folder, new PageTracker(this.shim, machine));
  }

  private async launch(
    { folder, namespace }: VmSite,
    options: { console: boolean },
  ): Promise<{ process: Child; api: FirecrackerApi }> {
    const argv = [this.program, "--api-sock", API_SOCKET, "--level", "Error"];
    const process = await Child.spawn(this.shim, { argv, cwd: folder, namespace, keepStdout: options.console });
    const api = new FirecrackerApi(folder);
    await startOrKill(process, () => api.waitUntilUp(process));
    return { process, api };
  }
}
