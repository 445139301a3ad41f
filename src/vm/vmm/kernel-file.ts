/** A VMM that is given the wrong file may hang without a word, so the operator's kernel is looked at first. */
import { stat } from "node:fs/promises";
import { codeOf, messageOf } from "../../base/errors.ts";
import { ARCH } from "./arch.ts";

const HEAD_BYTES = 1024;
/** ELF's `e_machine`, and the values that it has for the two architectures. */
const ELF_MACHINE_AT = 18;
const ELF_MACHINES: Record<number, string> = { 62: "x86_64", 183: "aarch64" };
/** Other than ELF. QEMU unpacks the last two itself, and only for arm64. */
const FORMATS: { at: number; magic: string; arch: string; packed?: true }[] = [
  { at: 0x202, magic: "HdrS", arch: "x86_64" },
  { at: 0x38, magic: "ARMd", arch: "aarch64" },
  { at: 0, magic: "\x1f\x8b", arch: "aarch64", packed: true },
  { at: 4, magic: "zimg", arch: "aarch64", packed: true },
];

function whyNotBootable(head: Buffer): string | undefined {
  const has = (at: number, magic: string): boolean => head.toString("latin1", at, at + magic.length) === magic;
  const format = FORMATS.find(({ at, magic }) => has(at, magic));
  const isElf = head.length === HEAD_BYTES && has(0, "\x7fELF");
  const arch = isElf ? (ELF_MACHINES[head.readUInt16LE(ELF_MACHINE_AT)] ?? "another architecture") : format?.arch;
  if (arch === ARCH) return undefined;
  if (arch && !format?.packed) return `is for ${arch}, and this host is ${ARCH}`;
  const wanted = ARCH === "x86_64" ? "vmlinux" : "Image";
  return `${arch ? "is compressed" : "is not a Linux kernel"}. Name an uncompressed ${wanted}`;
}

/** Why the file that AENV_KERNEL names cannot be booted here, as far as its first bytes show. */
export async function whyBadKernel(path: string): Promise<string | undefined> {
  const examine = async (): Promise<string | undefined> =>
    (await stat(path)).isFile()
      ? whyNotBootable(Buffer.from(await Bun.file(path).slice(0, HEAD_BYTES).arrayBuffer()))
      : "is not a file";
  const problem = await examine().catch((error: unknown) =>
    codeOf(error) === "ENOENT" ? "does not exist" : `cannot be read (${messageOf(error)})`,
  );
  return problem && `AENV_KERNEL names ${path}, which ${problem}`;
}
