import type { Shim } from "../../native-ffi/shim/shim.ts";
import { findProgram } from "../base/programs.ts";

const PATIENCE_MS = 10_000;

/** The service manager that started this process, if one did. */
export class Systemd {
  private readonly socket: string | undefined = process.env.NOTIFY_SOCKET;

  constructor(private readonly shim: Shim) {}

  notify(state: "READY=1" | "STOPPING=1"): void {
    if (this.socket) this.shim.call("send_unix", this.socket, state);
  }

  /** A restart and a shutdown send the same signal. */
  async isShuttingDown(): Promise<boolean> {
    const systemctl = this.socket && findProgram("systemctl");
    if (!systemctl) return false;
    const asked = Bun.spawn([systemctl, "is-system-running"], { stderr: "ignore", timeout: PATIENCE_MS });
    return (await asked.stdout.text()).trim() === "stopping";
  }
}
