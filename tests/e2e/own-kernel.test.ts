/** AENV_KERNEL. The stand-ins for an operator's kernel are copies of the built-in one, with a word changed. */
import { expect, test } from "bun:test";
import { mkdtempSync, readFileSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { guestKernel } from "../../install/build/kernel.ts";
import { localHost } from "../support/host.ts";
import { startHost } from "../support/hosts.ts";
import { create, fork, run } from "../support/sandbox.ts";
import { TestServer } from "../support/test-server.ts";

/** On a PVM host, the Firecracker that is on the PATH must not be tried with these kernels. */
const QEMU = { AENV_VMM: "qemu", AENV_SPARE_VMS: "0" };

function fileWith(content) {
  const path = join(mkdtempSync(join(tmpdir(), "kernel ")), "vmlinux");
  writeFileSync(path, content, { mode: 0o600 });
  return path;
}

function kernelWith(word, replacement) {
  const kernel = readFileSync(guestKernel().bootable);
  for (let at = kernel.indexOf(word); at >= 0; at = kernel.indexOf(word, at + 1)) kernel.write(replacement, at);
  return fileWith(kernel);
}

async function refusalOf(kernel) {
  const server = new TestServer({ ...QEMU, AENV_KERNEL: kernel });
  await expect(server.start(await localHost())).rejects.toThrow("The server ended");
  await server.host.close();
  return server.log;
}

test("guests boot the kernel that the operator names, and fork on it", async () => {
  await using server = await startHost({ ...QEMU, AENV_KERNEL: kernelWith("#1 SMP", "#7 SMP") });
  const [child] = await fork(await create("base", server.sdk));
  expect(await run(child, "uname -v")).toStartWith("#7 SMP");
});

test("a file that is no kernel stops the server before any VM starts", async () => {
  const path = fileWith("<html>Not found</html>");
  const log = await refusalOf(path);
  expect(log).toContain(`AENV_KERNEL names ${path}, which is not a Linux kernel`);
  expect(log).not.toContain("QEMU");
});

test("a kernel without the drivers of its disks stops the server, with the guest's own complaint", async () => {
  // The built-in modules are not for this release.
  const { release } = guestKernel();
  const log = await refusalOf(kernelWith(release, `${release.slice(0, -1)}x`));
  expect(log).toMatch(/AENV_KERNEL names .*, which no VMM can run here: .*cannot find the root disk.*virtio-blk/);
});
