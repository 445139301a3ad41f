/** As a shell reports it, so a signal counts as 128 and its number. Undefined if no end was seen. */
export function exitOf({ exitCode, signal }: { exitCode?: number; signal?: number }): number | undefined {
  return exitCode ?? (signal ? 128 + signal : undefined);
}
