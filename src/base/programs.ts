/** Finds a program on the PATH, or in the system folders that `sudo` and services may leave out of it. */
export function findProgram(name: string): string | undefined {
  const PATH = [process.env.PATH, "/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"].filter(Boolean).join(":");
  return Bun.which(name, { PATH }) ?? undefined;
}
