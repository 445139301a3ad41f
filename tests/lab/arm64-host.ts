/** An emulated arm64 machine with Debian's packages, as a host for a server under test. Its guests are emulated twice over. */
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { guestKernel } from "../../install/build/kernel.ts";
import { targetFor } from "../../install/build/target.ts";
import { LINK } from "../../src/vm/guest/link.ts";
import { requireIsolation, sh } from "../support/host.ts";
import { ARM64_TREE, releaseArm64 } from "../support/prepare-arm64.ts";
import { bootMachine, makeInitramfs, TAP } from "./machine.ts";

const ARM64 = targetFor("arm64");
const MODULES = /^(virtio_(mmio|blk|net)|tun|veth|crc32c.*|nf_tables|nft_.*|nf_conntrack.*)\.ko/;

/** Debian's tree, with the release in /release. */
async function makeDisk(folder) {
  releaseArm64(join(folder, "added/release"));
  await sh(
    `cd "$1"; ln -s "$2" debian; mkdir -p root added/{usr/bin,root,run,var/lib}; ln -s mawk added/usr/bin/awk
    unshare --mount sh -ec 'mount -t overlay -o lowerdir=added:debian/ none root
      mke2fs -q -t ext4 -O ^has_journal -d root disk 16G'`,
    folder,
    ARM64_TREE,
  );
}

function startQemu(folder) {
  const words = [
    "-M virt,gic-version=3 -accel tcg -cpu neoverse-n1 -smp 1 -m 3072 -nodefaults -display none -no-reboot",
    // Its clock counts instructions, so the server's deadlines hold however slowly it is emulated.
    "-icount shift=0",
    "-serial file:console -initrd initramfs -global virtio-mmio.force-legacy=false",
    "-drive file=disk,format=raw,if=none,id=disk,cache=unsafe -device virtio-blk-device,drive=disk",
    `-netdev tap,id=net,ifname=${TAP},script=no,downscript=no -device virtio-net-device,netdev=net,mac=${LINK.guestMac}`,
  ].flatMap((line) => line.split(" "));
  const commandLine = "console=ttyAMA0 loglevel=3 panic=-1 nowatchdog cryptomgr.notests mitigations=off norandmaps";
  return Bun.spawn(["qemu-system-aarch64", ...words, "-kernel", guestKernel(ARM64).bootable, "-append", commandLine], {
    cwd: folder,
  });
}

/** As `localHost`, but the server has yet to be installed. */
export async function arm64Host() {
  requireIsolation();
  await using owned = new AsyncDisposableStack();
  const folder = mkdtempSync(join(tmpdir(), "arm64"));
  owned.defer(() => rmSync(folder, { recursive: true }));
  await makeDisk(folder);
  await makeInitramfs(folder, MODULES, ARM64);
  const { run, consoleText } = await bootMachine(folder, () => startQemu(folder), owned);
  const inside = async (script, ...args) => {
    let output = "";
    const onOutput = (bytes) => (output += bytes);
    const code = await run(["bash", "-ec", script, "bash", ...args], { cwd: "/", onOutput });
    if (code !== 0) throw new Error(`${script} exited with ${code}: ${output}\n${consoleText()}`);
    return output;
  };
  const parts = owned.move();
  return {
    address: `${LINK.guestAddress}:8000`,
    home: "/var/lib/aenv",
    sh: inside,
    /** Returns once the server listens, or has ended: its first boot takes minutes. */
    async serve(env, onOutput) {
      const listening = Promise.withResolvers();
      let log = "";
      const exited = run(["bash", "-c", "echo $$ > /run/server.pid; exec aenv serve"], {
        env,
        cwd: "/",
        onOutput(bytes) {
          log += bytes;
          onOutput(`${bytes}`);
          if (log.includes(" is listening on ")) listening.resolve();
        },
      });
      await Promise.race([listening.promise, exited]);
      return { exited, kill: (signal) => inside('kill -s "$1" "$(cat /run/server.pid)" || true', signal) };
    },
    close: () => parts.disposeAsync(),
  };
}
