/**
 * What the server does on a PVM host, with a stand-in for PVM: ordinary KVM under PVM's name in /sys/module, the built-in
 * kernel and the official Firecracker.
 */
import { afterAll, describe, expect, test } from "bun:test";
import { guestKernel } from "../../install/build/kernel.ts";
import { localHost, sh } from "../support/host.ts";
import { manifestOf } from "../support/hosts.ts";
import { create, cycle, fork, PATIENT, run } from "../support/sandbox.ts";
import { useServer } from "../support/server.ts";
import { TestServer } from "../support/test-server.ts";
import { ON_FIRECRACKER } from "../support/vmm.ts";

const MiB = 2 ** 20;

describe.skipIf(!ON_FIRECRACKER)(
  `a stand-in for PVM${ON_FIRECRACKER ? "" : " (needs `tests/run.sh firecracker`)"}`,
  () => {
    const server = useServer({ AENV_VMM: "auto", AENV_KERNEL: guestKernel().bootable }, async () => {
      const host = await localHost();
      await sh("mount -t tmpfs none /sys/module; mkdir /sys/module/kvm_pvm");
      return host;
    });
    afterAll(() => sh("umount /sys/module"));

    test("captures are whole and small without dirty tracking, also by a server that adopted the guest", async () => {
      expect(server.log).toMatch(/Using Firecracker \S+ on PVM/);
      const base = manifestOf(server, "base");
      expect(base.vmm.cpu).toContain("/PVM ");
      const sizeOf = async ({ memory }) => (await server.layers()).get(memory.at(-1));
      expect(await sizeOf(base)).toBeLessThan((base.memoryMB / 2) * MiB);

      const parent = await create();
      const [pid] = await server.vmmPids();
      const config = `curl -s --unix-socket /proc/${pid}/root/api.sock http://localhost/machine-config`;
      expect(JSON.parse(await sh(config)).track_dirty_pages).toBe(false);
      await run(parent, "echo first > /dev/shm/note");
      const [child] = await fork(parent);
      await run(child, "echo child >> /dev/shm/note");
      await cycle(child);
      expect(await run(child, "cat /dev/shm/note")).toBe("first\nchild");
      await child.kill();

      await server.restart();
      await run(parent, "echo adopted >> /dev/shm/note");
      await parent.createSnapshot({ name: "adopted", ...PATIENT });
      expect(await sizeOf(manifestOf(server, "adopted"))).toBeLessThan(32 * MiB);
      expect(await run(await create("adopted"), "cat /dev/shm/note")).toBe("first\nadopted");
      expect(server.log).not.toContain("set back the guest's clocks");
    });

    test("a kernel that Firecracker cannot boot stops a server that may not emulate, with the cause", async () => {
      const host = await localHost();
      const kernel = `${host.home}/cut-short`;
      await Bun.write(kernel, await Bun.file(guestKernel().bootable).slice(0, 4096).bytes());
      const other = new TestServer({ AENV_VMM: "firecracker", AENV_KERNEL: kernel });
      await expect(other.start(host)).rejects.toThrow(/on PVM failed: Firecracker refused .*kernel.*CONFIG_PVM_GUEST/i);
      await host.close();
    });
  },
);
