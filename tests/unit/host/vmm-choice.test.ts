import { expect, test } from "bun:test";
import { mkdtempSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { guestKernel } from "../../../install/build/kernel.ts";
import { abilitiesOf } from "../../../src/vm/vmm/firecracker/abilities.ts";
import { whyBadKernel } from "../../../src/vm/vmm/kernel-file.ts";
import { attemptsOn, whyNotPvm } from "../../../src/vm/vmm/kvm.ts";
import { onPvm, whyIncompatible } from "../../../src/vm/vmm/vmm.ts";

const kernel = "/boot/vmlinux-pvm";
const KVM = {
  kind: "firecracker",
  version: "1.16.1",
  accelerator: "kvm",
  arch: "x86_64",
  cpu: "GenuineIntel family 6",
};
const PVM = { ...KVM, cpu: onPvm(KVM.cpu) };

test.each([
  ["KVM", { vmm: "auto" }, "firecracker kvm, qemu kvm, qemu tcg"],
  ["KVM", { vmm: "qemu", kernel }, "qemu kvm, qemu tcg"],
  ["PVM", { vmm: "auto" }, "qemu tcg"],
  ["PVM", { vmm: "firecracker" }, ""],
  ["PVM", { vmm: "auto", kernel }, "firecracker kvm, qemu tcg"],
  ["PVM", { vmm: "firecracker", kernel }, "firecracker kvm"],
  ["PVM", { vmm: "qemu", kernel }, "qemu tcg"],
])("on %s with %j, the server tries: %s", (host, choice, expected) => {
  const kvm = host === "PVM" ? { pvm: true, problem: whyNotPvm(choice) } : { pvm: false };
  const attempts = attemptsOn(kvm, choice).map(({ kind, accelerator }) => `${kind} ${accelerator}`);
  expect(attempts.join(", ")).toBe(expected);
});

test("snapshots do not cross between PVM and KVM, or between vendors on PVM, even under one CPU template", () => {
  expect(whyIncompatible(PVM, PVM)).toBeUndefined();
  expect(whyIncompatible(PVM, KVM)).toMatch(/taken with .* on PVM, and this host runs .* on KVM/);
  expect(whyIncompatible(KVM, PVM)).toMatch(/taken with .* on KVM, and this host runs .* on PVM/);
  const intel = { ...PVM, cpuTemplate: "same" };
  expect(whyIncompatible(intel, { ...intel, cpu: onPvm("AuthenticAMD family 25") })).toContain("AMD");
  // A node that knows nothing of PVM compares this word.
  expect(PVM.cpu.split(" ")[0]).not.toBe(KVM.cpu.split(" ")[0]);
});

test("Firecracker is asked for less on PVM and on arm64", () => {
  expect(abilitiesOf(KVM)).toEqual({ patches: true, tracksPages: true, setsClocks: true });
  expect(abilitiesOf(PVM)).toEqual({ patches: false, tracksPages: false, setsClocks: false });
  expect(abilitiesOf({ ...KVM, arch: "aarch64" })).toEqual({ patches: false, tracksPages: true, setsClocks: false });
});

test("a kernel's file is judged by its first bytes", async () => {
  const folder = mkdtempSync(join(tmpdir(), "kernel"));
  const judge = (content) => {
    writeFileSync(join(folder, "file"), content);
    return whyBadKernel(join(folder, "file"));
  };
  const head = (at, magic) => Buffer.alloc(1024).fill(magic, at, at + magic.length);
  const { bootable, tree, release } = guestKernel();
  for (const path of [bootable, join(tree, `boot/vmlinuz-${release}`)])
    expect(await whyBadKernel(path)).toBeUndefined();
  const foreign = process.arch === "x64" ? head(0x38, "ARMd") : head(0x202, "HdrS");
  expect(await judge(foreign)).toMatch(/which is for (aarch64|x86_64), and this host is/);
  for (const content of ["", "\x7fELF", "<html>Not found</html>"])
    expect(await judge(content)).toContain("which is not a Linux kernel");
  if (process.arch === "x64") expect(await judge(Bun.gzipSync("kernel"))).toContain("which is compressed");
  expect(await whyBadKernel(folder)).toBe(`AENV_KERNEL names ${folder}, which is not a file`);
  expect(await whyBadKernel(join(folder, "none"))).toContain("which does not exist");
});
