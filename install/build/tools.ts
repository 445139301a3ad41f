import { existsSync } from "node:fs";
import { join } from "node:path";

export const ROOT: string = join(import.meta.dir, "../..");
/** Everything here is embedded in the binary. */
export const ASSETS: string = join(ROOT, "dist/assets");
/** Downloads and intermediate files, kept between builds. */
export const CACHE: string = join(ROOT, ".cache");

export const C_FLAGS: string[] = ["-std=gnu11", "-O2", "-Wall", "-Wextra", "-Werror", "-D_GNU_SOURCE", "-s"];

/** Runs a program and returns its output. A failure throws with what the program printed. */
export function run(command: string[], options: { cwd?: string; stdin?: Uint8Array } = {}): Buffer {
  const result = Bun.spawnSync(command, { cwd: options.cwd ?? ROOT, stdin: options.stdin });
  if (!result.success) throw new Error(`${command.join(" ")} failed:\n${result.stdout}${result.stderr}`);
  return result.stdout;
}

/** Finds a program, or a file by absolute path, or names the system package that brings it. */
export function need(what: string, systemPackage: string, script = "install/bootstrap.sh"): string {
  const PATH = `${process.env.PATH}:/usr/sbin:/sbin`;
  const found = what.startsWith("/") ? existsSync(what) && what : Bun.which(what, { PATH });
  if (!found) throw new Error(`${what} is missing: install the package ${systemPackage}, or run ${script}`);
  return found;
}
