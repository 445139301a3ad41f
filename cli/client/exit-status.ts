/** Linux's signals from 1 on, as envd describes them. The client's own system may number them differently. */
const SIGNALS: string[] = [
  "hangup",
  "interrupt",
  "quit",
  "illegal instruction",
  "trace/breakpoint trap",
  "aborted",
  "bus error",
  "floating point exception",
  "killed",
  "user defined signal 1",
  "segmentation fault",
  "user defined signal 2",
  "broken pipe",
  "alarm clock",
  "terminated",
  "stack fault",
  "child exited",
  "continued",
  "stopped (signal)",
  "stopped",
  "stopped (tty input)",
  "stopped (tty output)",
  "urgent I/O condition",
  "CPU time limit exceeded",
  "file size limit exceeded",
  "virtual timer expired",
  "profiling timer expired",
  "window changed",
  "I/O possible",
  "power failure",
  "bad system call",
];

/** The code that a shell would report: the process's own, or 128 plus the signal that ended it. */
export function exitCodeOf({ exitCode, status }: { exitCode: number; status: string }): number {
  if (exitCode >= 0) return exitCode;
  const name = status.replace(/^signal: | \(core dumped\)$/g, "");
  const signal = SIGNALS.indexOf(name) + 1 || Number(/^(?:signal )?(\d+)$/.exec(name)?.[1]);
  return signal ? 128 + signal : 255;
}
