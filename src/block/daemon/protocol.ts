/** What the server asks of the storage daemon, as lines of JSON on a Unix socket. */
import type { ErrorKind } from "../../base/errors.ts";

/** A daemon outlives the server that started it, so a newer server must be able to tell what it speaks. */
export const DAEMON_PROTOCOL = 1;

export interface ExportRequest {
  /** Of the file in the mount. */
  name: string;
  /** Lowest first. */
  layers: readonly string[];
  size: number;
  writable: boolean;
}

export interface DaemonStatus {
  protocol: number;
  pid: number;
  /** Each export's name, with the layer files that it needs. */
  exports: Record<string, string[]>;
}

export interface DaemonMethods {
  status(request: object): DaemonStatus;
  /** Does nothing if the name exists. */
  export(request: ExportRequest): void;
  seal(request: { name: string }): string[];
  persist(request: { name: string }): Promise<void>;
  /** Unmounts and exits. */
  stop(request: object): void;
}

export interface DaemonReply {
  id: number;
  result?: unknown;
  error?: { kind: ErrorKind; message: string };
}

export interface DaemonPaths {
  layers: string;
  mount: string;
  socket: string;
}
