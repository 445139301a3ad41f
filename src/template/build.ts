import type { Shape } from "../catalog/manifest.ts";

export type LogLevel = "debug" | "info" | "warn" | "error";

export interface BuildLogEntry {
  time: number;
  level: LogLevel;
  message: string;
}

/** What a build will be published as. */
export interface BuildTarget extends Shape {
  name: string;
  tags: string[];
}

const MAX_ENTRIES = 20_000;
const MAX_MESSAGE = 2000;

/** One request for a template. Its ID becomes its snapshot's. */
export class Build {
  readonly id: string = Bun.randomUUIDv7();
  readonly entries: BuildLogEntry[] = [];
  status: "waiting" | "building" | "ready" | "error" = "waiting";
  /** `base`, a step's number from 1, or `finalize`. */
  step = "base";
  failure: string | undefined;
  changedAt: number = Date.now();

  constructor(
    readonly templateId: string,
    readonly target: BuildTarget,
  ) {}

  log(message: string, level: LogLevel = "info"): void {
    if (this.entries.length > MAX_ENTRIES && level !== "error") return;
    const full = this.entries.length === MAX_ENTRIES && level !== "error";
    const text = full ? `The log ends here, at ${MAX_ENTRIES} lines. The build goes on` : message;
    this.entries.push({ time: Date.now(), level, message: text.slice(0, MAX_MESSAGE) });
  }

  finish(failure?: string): void {
    this.log(failure ?? "The template is ready", failure ? "error" : "info");
    this.status = failure ? "error" : "ready";
    this.failure = failure;
    this.changedAt = Date.now();
  }
}
