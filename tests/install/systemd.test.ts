// One host's life, in order: each test goes on from the one before.
import { afterAll, beforeAll, describe, expect, test } from "bun:test";
import { existsSync } from "node:fs";
import { dirname, join } from "node:path";
import { findProgram } from "../../src/base/programs.ts";
import { VERSION } from "../../src/base/version.ts";
import { SYSTEMD_TREE } from "../support/prepare-systemd.ts";
import { eventually } from "../support/test-server.ts";
import { bootDebian, HOST_ADDRESS } from "./debian-vm.ts";
import { firecrackerRelease, realRelease, releaseAs, serveFolders } from "./release.ts";

const NEXT = `${Number.parseInt(VERSION, 10) + 1}.0.0`;
const firecracker = findProgram(process.env.AENV_FIRECRACKER_BIN ?? "firecracker");
const jailer = firecracker && findProgram(join(dirname(firecracker), "jailer"));

/** Without a Firecracker to serve, the VM gets one that does not work, and its server goes on to QEMU on KVM. */
const STAND_IN = "#!/bin/sh\necho a stand-in\n";
const SETTINGS = ["spare_vms = 0", 'dns_servers = ["127.0.0.1:1"]', `vmm = "${jailer ? "firecracker" : "auto"}"`];

describe(`on Debian with systemd and ${jailer ? "Firecracker" : "QEMU"}`, () => {
  if (!existsSync(SYSTEMD_TREE))
    return test.skip("install, upgrade, reboot, uninstall: needs an x86 host, and tests/support/prepare.ts", () => {});
  let vm, files, id, witness;

  const installer = (release, options = "") => {
    const base = `http://${HOST_ADDRESS}:${files.port}`;
    return `export AENV_RELEASE_URL=${base}/${release} AENV_FIRECRACKER_URL=${base}/firecracker
      curl -fsSL "$AENV_RELEASE_URL/install.sh" | bash -s -- ${options}`;
  };
  /** What only the memory of a guest that was never rebooted holds. */
  const ask = () => vm.sh(`aenv exec ${id} cat /proc/sys/kernel/random/boot_id /dev/shm/note`);
  /** The processes of the unit and of its VMMs, as `pid program` lines. */
  const processes = (cgroups) =>
    vm.sh(`cd /sys/fs/cgroup/system.slice
      for pid in $(cat ${cgroups}/cgroup.procs); do echo $pid $(readlink /proc/$pid/exe); done`);
  const guestVmm = () =>
    vm.sh(`cd /sys/fs/cgroup/system.slice
      for run in aenv-*/*/; do [ "$(cat $run/memory.max)" = max ] || cat $run/cgroup.procs; done`);

  beforeAll(async () => {
    const folders = {};
    const making = (async () => {
      folders.first = await realRelease();
      folders.next = await releaseAs(NEXT);
      const content = (program) => (jailer ? Bun.file(program) : STAND_IN);
      folders.firecracker = await firecrackerRelease({ firecracker: content(firecracker), jailer: content(jailer) });
    })();
    vm = await bootDebian({ "etc/aenv/config.toml": SETTINGS.join("\n") });
    await making;
    files = serveFolders(HOST_ADDRESS, folders);
  });
  afterAll(async () => {
    await files?.stop(true);
    await vm?.close();
  });

  test("install.sh returns with the service ready, on a host without Bun or Node", async () => {
    expect(await vm.sh("cat /proc/1/comm; command -v bun node nodejs aenv || true")).toBe("systemd");
    const said = await vm.sh(`${installer("first")}; curl -fsS -o /dev/null http://127.0.0.1:8000/health`);
    expect(said).toContain(`Installed aenv ${VERSION}`);
    expect(await vm.sh("systemctl is-enabled aenv")).toBe("enabled");
    const log = await vm.sh("journalctl -u aenv -o cat");
    expect(log).toMatch(jailer ? /confined by \/usr\/local\/bin\/jailer/ : /Using QEMU \S+ on KVM/);
    expect(log).not.toContain("without limits");
  });

  test("a sandbox runs", async () => {
    id = await vm.sh("aenv start --detach --timeout 3600");
    await vm.sh(`aenv exec ${id} sh -c 'echo in memory > /dev/shm/note; echo on disk > note'`);
    witness = await ask();
    expect(witness).toMatch(/^[\da-f-]{36}\nin memory$/);
  });

  test("an upgrade replaces the server and the storage daemon under the running sandbox", async () => {
    const before = await guestVmm();
    expect(before).toMatch(/^\d+$/);
    expect(await vm.sh(installer("next"))).toContain("was restarted");
    expect(await vm.sh("curl -fsSi http://127.0.0.1:8000/health")).toContain(NEXT);
    expect(await guestVmm()).toBe(before);
    expect(await ask()).toBe(witness);
    const programs = await processes("aenv.service");
    expect(programs.match(/\/usr\/local\/bin\/aenv.*/g)).toEqual(["/usr/local/bin/aenv", "/usr/local/bin/aenv"]);
  });

  test("a reload keeps the server", async () => {
    const mainPid = "systemctl show -p MainPID --value aenv";
    const [before, after] = (await vm.sh(`${mainPid}; systemctl reload aenv; ${mainPid}`)).split("\n");
    expect(after).toBe(before);
  });

  test("a reboot pauses the sandbox while the mounts and the network last, and it resumes afterwards", async () => {
    await vm.reboot();
    await vm.sh("systemctl is-system-running --wait || true; systemctl is-active aenv");
    await eventually(async () => (await vm.sh("journalctl -b -u aenv -o cat")).includes("Sandbox resumed"));
    expect(await ask()).toBe(witness);
    expect(await vm.sh(`aenv exec ${id} cat note`)).toBe("on disk");
    const shutdown = await vm.sh("journalctl -b -1 -o cat");
    expect(shutdown).toMatch(/ 0 sandboxes keep running.*Stopped aenv\.service.*The link is down/s);
    expect(shutdown).not.toMatch(/Unmounting run-aenv|aenv\.service: Failed/);
  });

  test("--uninstall pauses the sandbox, and leaves only the data", async () => {
    expect(await vm.sh(installer("next", "--uninstall"))).toContain("Pausing the running sandboxes");
    const left =
      await vm.sh(`find /usr/local/{bin,share,lib/systemd} /etc/systemd /run/systemd/system /sys/fs/cgroup -name 'aenv*'
      grep aenv /proc/mounts || true; nft list tables; ls /sys/class/net /var/lib/aenv/aenv.db`);
    expect(left.split(/\s+/)).toEqual(["/var/lib/aenv/aenv.db", "/sys/class/net:", "eth0", "lo"]);
  });

  test("--uninstall --purge deletes the data too", async () => {
    await vm.sh(installer("next", "--uninstall --purge"));
    expect(await vm.sh("find /usr/local /etc /var/lib -name 'aenv*' -o -name firecracker -o -name jailer")).toBe("");
  });
});
