import { LINK } from "../../guest/link.ts";
import { kernelCommandLine, qemuMachine } from "../arch.ts";
import { type BootFiles, diskFile, type Machine, type VmmIdentity } from "../vmm.ts";

export const MONITOR_FD = 3;
export const STATE_FD = 4;
export const MEMORY_FILE = "memory";

/** The guest knows a disk by its serial. */
function disk(device: number): string[] {
  const name = diskFile(device);
  return [
    ["-drive", `id=${name},file=${name},format=raw,if=none,discard=unmap,werror=report,file.locking=off`],
    ["-device", `virtio-blk-device,drive=${name},serial=aenv-${device}`],
  ].flat();
}

/** The machine and its devices. Snapshots depend on these: a change needs a new manifest version. */
function hardware({ accelerator }: VmmIdentity, { cpuCount, memoryMB }: Machine, disks: number): string[][] {
  const { machine, cpu } = qemuMachine(accelerator);
  return [
    ["-nodefaults", "-no-user-config", "-no-reboot"],
    ["-display", "none"],
    ["-M", `${machine},memory-backend=ram`],
    ["-accel", accelerator === "kvm" ? "kvm" : "tcg,tb-size=64"],
    ["-cpu", cpu],
    ["-smp", `${cpuCount}`],
    ["-m", `${memoryMB}M`],
    ["-global", "virtio-mmio.force-legacy=false"],
    ["-global", "migration.send-configuration=off"],
    ...Array.from({ length: disks }, (_, device) => disk(device)),
    ["-netdev", `tap,id=net,ifname=${LINK.tap},script=no,downscript=no`],
    ["-device", `virtio-net-device,netdev=net,mac=${LINK.guestMac}`],
    ["-device", "virtio-balloon-device,free-page-reporting=on,deflate-on-oom=on"],
    ["-chardev", `socket,id=monitor,fd=${MONITOR_FD},server=on,wait=off`],
    ["-mon", "chardev=monitor,mode=control"],
  ];
}

export function bootArguments(identity: VmmIdentity, machine: Machine, disks: number, files: BootFiles): string[] {
  return [
    ...hardware(identity, machine, disks),
    ["-object", `memory-backend-ram,id=ram,size=${machine.memoryMB}M`],
    ["-serial", "stdio"],
    ["-kernel", files.kernel],
    ["-initrd", files.initramfs],
    ["-append", kernelCommandLine(identity)],
  ].flat();
}

export function restoreArguments(identity: VmmIdentity, machine: Machine, disks: number): string[] {
  return [
    ...hardware(identity, machine, disks),
    ["-object", `memory-backend-file,id=ram,size=${machine.memoryMB}M,share=off,mem-path=${MEMORY_FILE}`],
    ["-serial", "null"],
    ["-S", "-incoming", "defer"],
  ].flat();
}
