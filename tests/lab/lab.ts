/**
 * The lab: an emulated machine whose CPU has AMD's virtualisation, so that /dev/kvm works inside it on any x86 host.
 * It has ublk too. It proves behaviour. Its timings say nothing about KVM.
 */
import { cpSync, mkdirSync, mkdtempSync, realpathSync, rmSync, symlinkSync } from "node:fs";
import { connect } from "node:net";
import { constants, tmpdir } from "node:os";
import { join } from "node:path";
import { installModules, packInitramfs } from "../../install/build/guest.ts";
import { guestKernel } from "../../install/build/kernel.ts";
import { CACHE } from "../../install/build/tools.ts";
import { findProgram } from "../../src/base/programs.ts";
import { Agent } from "../../src/guest/agent.ts";
import { startCommand } from "../../src/guest/command.ts";
import { LINK } from "../../src/guest/link.ts";
import { kernelCommandLine } from "../../src/vmm/arch.ts";
import { BINARY, requireIsolation, sh } from "../support/host.ts";

const LAB_MODULES = /^(kvm-amd|ublk_drv|virtio_(mmio|blk|net)|tun|veth|crc32c.*|nf_tables|nft_.*|nf_conntrack.*)\.ko/;

/** Copies programs, with the libraries that they load, into a root tree. */
async function installPrograms(root, programs) {
  for (const [name, path] of Object.entries(programs)) {
    rmSync(join(root, "bin", name), { force: true });
    cpSync(realpathSync(path), join(root, "bin", name));
  }
  const listing = await sh('ldd "$@" || true', ...Object.values(programs));
  for (const library of new Set(listing.match(/\/\S+\.so\S*(?= \()/g)))
    cpSync(realpathSync(library), join(root, library));
}

async function makeDisk(folder, programs) {
  const root = join(folder, "root");
  for (const name of ["bin", "etc", "run", "lib", "var/tmp"]) mkdirSync(join(root, name), { recursive: true });
  for (const applet of (await sh("busybox --list")).trim().split("\n")) {
    symlinkSync("/dev/.aenv/bin/busybox", join(root, "bin", applet));
  }
  const tools = Object.fromEntries(["ip", "nft", "mke2fs"].map((name) => [name, findProgram(name)]));
  await installPrograms(root, { aenv: BINARY, ...tools, ...programs });
  await sh('mke2fs -q -t ext4 -O ^has_journal -d "$1" "$2" 16G; rm -rf "$1"', root, join(folder, "disk"));
}

async function makeInitramfs(folder) {
  const tree = join(folder, "tree");
  cpSync(join(CACHE, "initramfs"), tree, { recursive: true, verbatimSymlinks: true });
  rmSync(join(tree, "aenv/lib"), { recursive: true });
  installModules(guestKernel(), LAB_MODULES, join(tree, "aenv"));
  await Bun.write(join(folder, "initramfs"), packInitramfs(tree));
}

async function dial(signal) {
  for (; ; await Bun.sleep(200)) {
    signal.throwIfAborted();
    const socket = connect({ host: LINK.guestAddress, port: LINK.agentPort, noDelay: true });
    const opened = new Promise((resolve) =>
      socket.once("connect", () => resolve(true)).once("error", () => resolve(false)),
    );
    if (await Promise.race([opened, Bun.sleep(10_000)])) return socket;
    socket.destroy();
  }
}

function startQemu(folder) {
  const commandLine = kernelCommandLine({ kind: "qemu", accelerator: "tcg" });
  // With a second CPU, nested guests crash.
  const machine = "-M microvm,acpi=on -accel tcg -cpu max -smp 1 -m 4096 -nodefaults -display none -no-reboot";
  const devices = [
    "-serial file:console -initrd initramfs",
    "-drive file=disk,format=raw,if=none,id=disk,cache=unsafe -device virtio-blk-device,drive=disk",
    `-netdev tap,id=net,ifname=lab,script=no,downscript=no -device virtio-net-device,netdev=net,mac=${LINK.guestMac}`,
  ];
  const words = [machine, ...devices].join(" ").split(" ");
  return Bun.spawn(["qemu-system-x86_64", ...words, "-kernel", guestKernel().bootable, "-append", commandLine], {
    cwd: folder,
  });
}

/** Boots the lab with these extra programs in /bin. It is a host for `useServer`, as `localHost` is. */
export async function labHost(programs = {}) {
  requireIsolation();
  const folder = mkdtempSync(join(tmpdir(), "lab"));
  await Promise.all([makeDisk(folder, programs), makeInitramfs(folder)]);
  await sh(`ip tuntap add lab mode tap; ip link set lab address ${LINK.gatewayMac} up
    ip address add ${LINK.gatewayAddress}/${LINK.prefixLength} dev lab`);
  const qemu = startQemu(folder);
  const agent = new Agent(dial);
  void qemu.exited.then(() => agent.close(new Error("The lab ended")));
  await agent.hello(180_000);
  await agent.adopt({ hostname: "lab", published: {} }, false);

  const start = async (argv, env, onOutput) => {
    const process = await startCommand({ agent, defaults: { user: "root", env: {} } }, { argv, env });
    const exited = (async () => {
      for await (const event of process.events()) {
        if (event.type === "exit") return event.code ?? 128 + event.signal;
        onOutput(event.data.toString(), event.channel);
      }
    })();
    return { pid: process.pid, exited, kill: (signal) => agent.signal(process.pid, constants.signals[signal]) };
  };
  const host = {
    address: `${LINK.guestAddress}:8000`,
    home: "/var/lib/aenv",
    async sh(script, ...args) {
      const output = { stdout: "", stderr: "" };
      const { exited } = await start(["bash", "-ec", script, "bash", ...args], {}, (text, channel) => {
        output[channel] += text;
      });
      if ((await exited) !== 0) throw new Error(`${script} failed in the lab: ${output.stderr}`);
      return output.stdout;
    },
    start,
    serve: (env, onOutput) => start(["aenv", "serve"], env, onOutput),
    async close() {
      qemu.kill("SIGKILL");
      await qemu.exited;
      await sh('ip link del lab; rm -rf "$1"', folder);
    },
  };
  await host.sh("/dev/.aenv/bin/agent kvm_amd; /dev/.aenv/bin/agent ublk_drv");
  return host;
}
