import { expect, test } from "bun:test";
import { findingsOf } from "../../src/ops/doctor/findings.ts";

const SETTINGS = { vmm: "auto", blockExport: "auto", homePath: "/var/lib/aenv" };
const HEALTHY = {
  settings: SETTINGS,
  root: true,
  arch: "x86_64",
  kernel: "6.12.43+deb13-amd64",
  packageManager: "apt-get",
  missing: [],
  cpuFlags: ["vmx"],
  pageBytes: 4096,
  kvm: { pvm: false },
  guestKernel: {},
  firecracker: { version: "1.16.1", jailer: "/usr/local/bin/jailer" },
  qemu: { version: "10.0.3" },
  ioUringDisabled: false,
  controllers: ["cpu", "memory", "pids"],
  cgroupMoves: { favoured: true, remountable: true },
  nxHugePages: { setting: "never", needed: false },
  lowLimits: [],
  udev: "guarded",
  nftables: {},
  freeBytes: 100 * 2 ** 30,
  store: { url: "s3://bucket/aenv", inHome: false },
};
const NO_KVM = { missing: ["/dev/kvm"], kvm: { pvm: false, problem: "there is no /dev/kvm" } };
const PVM = { kvm: { pvm: true }, settings: { ...SETTINGS, kernel: "/boot/vmlinux-pvm" } };
const MERGING = { ...SETTINGS, pageMerging: "on" };
const BROKEN = { problem: "it is broken" };
const LOW = { name: "vm.max_map_count", value: 1, wanted: 2, effect: "it hurts", fix: "sudo sysctl it" };

/** What differs from a healthy host, and all that is then not "ok": its level, and words of its text and fix. */
const HOSTS = {
  "a healthy host": [{}, {}],
  "Linux 5.10": [{ kernel: "5.10.0-33" }, { kernel: /^fail.*5\.12/, fuse: /^warn.*6\.9/, ublk: /^warn.*6\.5/ }],
  "Linux 5.14, with dnf": [
    { kernel: "5.14.0-503.el9.x86_64", packageManager: "dnf" },
    { fuse: /^warn.*dnf upgrade kernel/, ublk: /^warn.*through FUSE/ },
  ],
  "Linux 6.8": [{ kernel: "6.8.0-51-generic" }, { fuse: /^warn.*stops every running sandbox/ }],
  "KVM's module is not loaded": [{ ...NO_KVM, cpuFlags: ["svm"] }, { kvm: /^warn.*20 times.*modprobe kvm_amd/ }],
  "a VM without nesting": [{ ...NO_KVM, cpuFlags: ["hypervisor"] }, { kvm: /^warn.*no security boundary.*nested/ }],
  "virtualisation is off": [{ ...NO_KVM, cpuFlags: [] }, { kvm: /^warn.*firmware/ }],
  "PVM, even without root": [
    { root: false, kvm: { pvm: true, problem: "it is PVM" } },
    { kvm: /^warn.*emulated.*guest kernel and a Firecracker that were built for PVM/, nftables: /^skip/ },
  ],
  "PVM with its kernel and Firecracker": [PVM, { kvm: /^warn.*has not been run on.*unless Firecracker boots/ }],
  "PVM with its kernel alone": [
    { ...PVM, firecracker: BROKEN },
    { kvm: /^warn/, vmm: /^warn QEMU 10.0.3, emulating.*it is broken.*AENV_FIRECRACKER_BIN/ },
  ],
  "a wrong guest kernel": [
    { settings: PVM.settings, guestKernel: BROKEN },
    { guest: /^fail it is broken.*AENV_KERNEL/ },
  ],
  "pages of 64 KiB": [{ pageBytes: 65536 }, { kernel: /^fail.*pages of 64 KiB.*4K_PAGES/ }],
  "no KVM and no QEMU, on arm64 with dnf": [
    { ...NO_KVM, cpuFlags: [], arch: "aarch64", packageManager: "dnf", qemu: BROKEN },
    { kvm: /^warn.*bare metal/, vmm: /^fail.*sudo dnf install qemu-system-aarch64-core$/ },
  ],
  "Firecracker is forced without KVM": [
    { ...NO_KVM, settings: { ...SETTINGS, vmm: "firecracker" } },
    { kvm: /^warn/, vmm: /^fail.*AENV_VMM=auto/ },
  ],
  "KVM without Firecracker": [{ firecracker: BROKEN }, { vmm: /^warn QEMU 10.0.3 on KVM.*it is broken.*official/ }],
  "KVM without any VMM": [{ firecracker: BROKEN, qemu: BROKEN }, { vmm: /^fail.*Firecracker's official/ }],
  "QEMU by choice": [{ firecracker: BROKEN, settings: { ...SETTINGS, vmm: "qemu" } }, {}],
  "no jailer": [{ firecracker: { version: "1.16.1" } }, { jailer: /^warn.*with its jailer/ }],
  "no memory cgroup": [{ controllers: ["cpu", "pids"] }, { cgroups: /^warn No limits on memory:/ }],
  "no devices": [
    { missing: ["/dev/fuse", "/dev/net/tun", "/dev/ublk-control"] },
    { fuse: /^fail.*modprobe fuse/, tun: /^fail.*modprobe tun/, ublk: /^warn.*modprobe ublk_drv.*modules-extra-6/ },
  ],
  "limits that the server will raise": [{ lowLimits: [{ ...LOW, raisable: true }] }, {}],
  "a read-only /proc/sys": [{ lowLimits: [LOW] }, { limits: /^warn.*max_map_count is 1.*it hurts.*sudo sysctl it$/ }],
  "cgroups without favordynmods": [{ cgroupMoves: { remountable: true } }, { bursts: /^warn.*remount,favordynmods/ }],
  "the same with cgroup v1": [{ cgroupMoves: {} }, { bursts: /^warn(?!.*remount).*cgroup_favordynmods=true/ }],
  "nx_huge_pages for nothing": [{ nxHugePages: { setting: "N" } }, { nx: /^warn.*nx_huge_pages=never/ }],
  "nx_huge_pages on a CPU that needs it": [{ nxHugePages: { setting: "Y", needed: true } }, {}],
  "nx_huge_pages on Linux 6.14": [{ kernel: "6.14.0", nxHugePages: { setting: "N" } }, {}],
  "page merging before the first start": [{ settings: MERGING, ksm: "stopped" }, {}],
  "page merging on an old kernel": [{ settings: MERGING, ksm: "unsupported" }, { merging: /^warn.*Linux 6\.8/ }],
  "page merging with a read-only /sys": [{ settings: MERGING, ksm: "read-only" }, { merging: /^warn.*ksm\/run/ }],
  "no KSM, and no need of it": [{ ksm: "unsupported" }, {}],
  "udev before the first start": [{ udev: "unguarded" }, {}],
  "a container without its host's udev": [{ udev: "hidden" }, { udev: /^warn.*-v \/run\/udev:/ }],
  "a read-only /run/udev": [{ udev: "read-only" }, { udev: /^warn.*AENV_BLOCK_EXPORT=fuse/ }],
  "ublk is forced without io_uring": [
    { ioUringDisabled: true, settings: { ...SETTINGS, blockExport: "ublk" } },
    { ublk: /^fail.*sysctl/ },
  ],
  "FUSE by choice": [{ missing: ["/dev/ublk-control"], settings: { ...SETTINGS, blockExport: "fuse" } }, {}],
  "no programs": [
    { missing: ["ip", "nft"] },
    { programs: /^fail.*sudo apt-get install iproute2 nftables$/, nftables: /^skip/ },
  ],
  "a kernel without NAT": [{ nftables: BROKEN }, { nftables: /^fail.*it is broken.*modprobe/ }],
  "a full disk": [{ freeBytes: 2 ** 29 }, { disk: /^warn 0.5 GiB/ }],
  "a store that refuses": [{ store: { ...HEALTHY.store, ...BROKEN } }, { store: /^fail.*it is broken.*AWS_/ }],
  "the default store": [{ store: { url: "/var/lib/aenv/store", inHome: true } }, { store: /^warn.*AENV_STORE/ }],
  "a healthy host, without root": [
    { root: false, kvm: { pvm: false, problem: "EACCES" }, store: { url: "/mnt/aenv", problem: "EACCES" } },
    { kvm: /^skip.*sudo aenv doctor/, nftables: /^skip/, store: /^skip/ },
  ],
};

test.each(Object.keys(HOSTS))("doctor: %s", (name) => {
  const [facts, expected] = HOSTS[name];
  const remarks = findingsOf({ ...HEALTHY, ...facts })
    .filter(({ level }) => level !== "ok")
    .map(({ topic, level, text, fix }) => [topic, `${level} ${text} ${fix}`]);
  const patterns = Object.entries(expected).map(([topic, pattern]) => [topic, expect.stringMatching(pattern)]);
  expect(Object.fromEntries(remarks)).toEqual(Object.fromEntries(patterns));
});
