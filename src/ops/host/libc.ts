/** The few calls that a server makes once, to set itself up. */
import { dlopen } from "bun:ffi";
import { writeFileSync } from "node:fs";
import { AenvError } from "../../base/errors.ts";

const RLIMIT_NOFILE = 7;
const MFD_CLOEXEC = 1;
/** From Linux 6.3 on, a host may want to be told. Older ones refuse the flag. */
const MFD_EXEC = 0x10;

interface Libc {
  getrlimit(resource: number, softAndHard: BigUint64Array): number;
  setrlimit(resource: number, softAndHard: BigUint64Array): number;
  memfd_create(name: Buffer, flags: number): number;
  getpagesize(): number;
}

function libc(): Libc {
  return dlopen("libc.so.6", {
    getrlimit: { args: ["i32", "ptr"], returns: "i32" },
    setrlimit: { args: ["i32", "ptr"], returns: "i32" },
    memfd_create: { args: ["ptr", "u32"], returns: "i32" },
    getpagesize: { args: [], returns: "i32" },
  }).symbols;
}

export function pageBytes(): number {
  return libc().getpagesize();
}

/** Raises this process's limit of open files, which its children inherit, if it may. Returns the limit that holds. */
export function raiseOpenFiles(wanted: number): number {
  const { getrlimit, setrlimit } = libc();
  const limit = new BigUint64Array(2);
  getrlimit(RLIMIT_NOFILE, limit);
  const hard = Number(limit[1]);
  const set = (count: number): boolean => setrlimit(RLIMIT_NOFILE, limit.fill(BigInt(count))) === 0;
  if (wanted > hard && set(wanted)) return wanted;
  set(hard);
  return hard;
}

/** A path that runs this program for as long as this process lives. It is on no filesystem, so none can be `noexec`. */
export function programInMemory(name: string, content: Uint8Array): string {
  const { memfd_create: create } = libc();
  const label = Buffer.from(`${name}\0`);
  let fd = create(label, MFD_CLOEXEC | MFD_EXEC);
  if (fd < 0) fd = create(label, MFD_CLOEXEC);
  if (fd < 0) throw new AenvError("internal", `Cannot keep ${name} in memory. Allow the system call memfd_create`);
  writeFileSync(fd, content);
  return `/proc/${process.pid}/fd/${fd}`;
}
