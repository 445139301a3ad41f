/** The steps that jail.c takes to confine a process. Names are relative to its root. */
export type JailStep =
  /** Mounts a file or folder of the host's, or makes a node for a device. */
  | { kind: "read-only" | "writable"; name: string; source: string }
  /** An empty file that belongs to the process. */
  | { kind: "blank"; name: string }
  /** Joins the cgroup whose list of members is `source`. */
  | { kind: "cgroup"; source: string }
  /** Becomes the owner of a tap device in its network namespace. */
  | { kind: "tap"; name: string }
  /** Leaves the host's files, root and every capability behind. The last step, unless the program does that itself. */
  | { kind: "enter" };

export function packPlan(steps: JailStep[]): string {
  return steps
    .map((step) => `${step.kind[0]}${"name" in step ? step.name : ""}\0${"source" in step ? step.source : ""}\0`)
    .join("");
}
