const BYTE_UNITS: string[] = ["B", "KiB", "MiB", "GiB", "TiB"];

export function formatBytes(bytes: number): string {
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), BYTE_UNITS.length - 1);
  return `${Number((bytes / 1024 ** power).toFixed(1))} ${BYTE_UNITS[power]}`;
}

export function formatMiB(mebibytes: number): string {
  return formatBytes(mebibytes * 2 ** 20);
}

/** Such as `5m ago` or `in 2h`. */
export function relativeTime(timestamp: string, now: number = Date.now()): string {
  const seconds = Math.round((Date.parse(timestamp) - now) / 1000);
  const span = formatSpan(Math.abs(seconds));
  return seconds > 0 ? `in ${span}` : `${span} ago`;
}

function formatSpan(seconds: number): string {
  if (seconds < 120) return `${seconds}s`;
  if (seconds < 7200) return `${Math.round(seconds / 60)}m`;
  return seconds < 172_800 ? `${Math.round(seconds / 3600)}h` : `${Math.round(seconds / 86_400)}d`;
}
