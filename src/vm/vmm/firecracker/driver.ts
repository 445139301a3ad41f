import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import type { Child } from "../../../../native-ffi/shim/child.ts";
import type { Shim } from "../../../../native-ffi/shim/shim.ts";
import { AenvError } from "../../../base/errors.ts";
import type { Machine, VmmIdentity } from "../../../db/manifest.ts";
import { LINK } from "../../guest/link.ts";
import { kernelCommandLine, SYSTEM_PAGES } from "../arch.ts";
import { startOrKill } from "../failure.ts";
import { SAVED_STATE, STATE } from "../output-files.ts";
import { PageTracker } from "../page-tracker.ts";
import { findRegions, without } from "../ram-regions.ts";
import {
  type BootFiles,
  diskFile,
  type IdleVmm,
  type MemoryPatch,
  type Program,
  type Vm,
  type Vmm,
  type VmSite,
} from "../vmm.ts";
import { type Abilities, abilitiesOf } from "./abilities.ts";
import { API_SOCKET, FirecrackerApi } from "./api.ts";
import { type ClockSupport, GuestClocks } from "./clocks.ts";
import type { CpuTemplate } from "./cpu-template.ts";
import { DirtyEstimate } from "./dirty-estimate.ts";
import { blockSigpipe } from "./sigpipe.ts";
import { DIFF, FirecrackerVm, type FirecrackerVmParts } from "./vm.ts";

const START_MS = 60_000;
/** In a run's folder: where its guest's memory is, for a server that adopts it. */
const REGIONS = "regions.json";

export class Firecracker implements Vmm {
  private readonly clockSupport: ClockSupport;
  private readonly abilities: Abilities;

  constructor(
    private readonly shim: Shim,
    readonly program: Program,
    readonly identity: VmmIdentity,
    private readonly template?: CpuTemplate,
  ) {
    this.abilities = abilitiesOf(identity);
    this.clockSupport = { refused: !this.abilities.setsClocks };
  }

  get takesPatches(): boolean {
    return this.abilities.patches;
  }

  async boot(site: VmSite, machine: Machine, files: BootFiles, extraArguments = ""): Promise<Vm> {
    const { process, api } = await this.launch(site, machine);
    return startOrKill(process, async () => {
      const { id, custom } = this.template ?? {};
      const size = { vcpu_count: machine.cpuCount, mem_size_mib: machine.memoryMB };
      await api.call("PUT", "/machine-config", {
        ...size,
        track_dirty_pages: this.abilities.tracksPages,
        cpu_template: custom ? undefined : id,
      });
      if (custom) await api.call("PUT", "/cpu-config", custom);
      await api.call("PUT", "/boot-source", {
        kernel_image_path: files.kernel,
        initrd_path: files.initramfs,
        boot_args: `${kernelCommandLine(this.identity)} ${extraArguments}`.trim(),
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
      return new FirecrackerVm(this.partsOf(site.folder, machine, process, "new"));
    });
  }

  async spawn(site: VmSite, machine: Machine): Promise<IdleVmm> {
    const { process, api } = await this.launch(site, machine);
    const load = async (memory: string, state: Uint8Array, patch?: MemoryPatch): Promise<Vm> => {
      writeFileSync(join(site.folder, STATE), state);
      await api.call("PUT", "/snapshot/load", {
        snapshot_path: STATE,
        mem_backend: { backend_type: "File", backend_path: memory },
        track_dirty_pages: this.abilities.tracksPages,
      });
      const parts = this.partsOf(site.folder, machine, process, "new");
      // Once its guest runs, Firecracker replaces the parts of the mapping that the guest frees.
      const { patches, tracksPages } = this.abilities;
      const regions = patches || !tracksPages ? await findRegions(process.pid, memory, parts.tracker.pages) : undefined;
      if (!tracksPages) writeFileSync(join(site.folder, REGIONS), JSON.stringify(regions));
      if (patch && !patches) throw new AenvError("internal", "This Firecracker's memory cannot be patched");
      if (patch && regions) await parts.tracker.patch(process.pid, without(regions, SYSTEM_PAGES), patch);
      const vm = new FirecrackerVm({ ...parts, regions });
      await vm.resume();
      return vm;
    };
    return { process, load: (...args) => startOrKill(process, () => load(...args)) };
  }

  async adopt(folder: string, machine: Machine, process: Child): Promise<Vm> {
    await blockSigpipe(this.shim, process.pid);
    const noted = join(folder, REGIONS);
    const regions = existsSync(noted) ? JSON.parse(readFileSync(noted, "utf8")) : undefined;
    return new FirecrackerVm({ ...this.partsOf(folder, machine, process, "adopted"), regions });
  }

  private partsOf(folder: string, machine: Machine, process: Child, age: "new" | "adopted"): FirecrackerVmParts {
    const [tracker, dirty] = [new PageTracker(this.shim, machine), new DirtyEstimate(process.pid, machine, age)];
    const clocks = new GuestClocks(this.shim, process.pid, this.clockSupport);
    return {
      process,
      api: new FirecrackerApi(folder),
      folder,
      tracker,
      dirty,
      clocks,
      tracksPages: this.abilities.tracksPages,
    };
  }

  private async launch(site: VmSite, machine: Machine): Promise<{ process: Child; api: FirecrackerApi }> {
    const process = await site.start({
      program: this.program,
      args: ["--api-sock", API_SOCKET, "--level", "Error"],
      machine,
      files: [STATE, SAVED_STATE, DIFF],
    });
    const api = new FirecrackerApi(site.folder);
    await startOrKill(process, async () => {
      // Firecracker makes the socket itself, and gives no sign when it listens.
      await this.shim.job("await_listener", api.socket, process.pid, START_MS).catch((cause: unknown) => {
        throw new AenvError("internal", "Firecracker did not start", { cause });
      });
      site.seal();
    });
    return { process, api };
  }
}
