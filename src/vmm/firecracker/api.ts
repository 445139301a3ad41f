import { join } from "node:path";
import type { Child } from "../../../native-ffi/shim/child.ts";
import { AenvError, messageOf } from "../../base/errors.ts";

export const API_SOCKET = "api.sock";
const START_MS = 60_000;
/** A snapshot's time grows with the memory that changed. */
const CALL_MS = 600_000;
const MAX_REPLY = 4096;

/** A compromised Firecracker could answer without end. */
async function beginningOf(reply: Response): Promise<string> {
  let text = "";
  for await (const chunk of reply.body ?? []) {
    text += Buffer.from(chunk).toString();
    if (text.length > MAX_REPLY) break;
  }
  return text;
}

/** Firecracker's HTTP API, on a Unix socket in the VM's folder. */
export class FirecrackerApi {
  private readonly socket: string;

  constructor(folder: string) {
    this.socket = join(folder, API_SOCKET);
  }

  /** Firecracker makes the socket itself, and gives no sign when it listens. */
  async waitUntilUp(process: Child): Promise<void> {
    for (const deadline = Date.now() + START_MS; process.alive && Date.now() < deadline; await Bun.sleep(1)) {
      const reply = await fetch("http://firecracker/", { unix: this.socket }).catch(() => undefined);
      if (await reply?.text()) return;
    }
    throw new AenvError("internal", "Firecracker did not start");
  }

  async call(method: "PUT" | "PATCH", path: string, body: object): Promise<void> {
    const signal = AbortSignal.timeout(CALL_MS);
    const request = { method, unix: this.socket, body: JSON.stringify(body), signal, redirect: "error" } as const;
    const reply = await fetch(`http://firecracker${path}`, request).catch((error: unknown) => {
      throw new AenvError("internal", `Firecracker did not answer ${method} ${path}: ${messageOf(error)}`);
    });
    const text = await beginningOf(reply);
    if (reply.ok) return;
    const fault = /"fault_message":\s*"(.*)"/.exec(text)?.[1] ?? text;
    throw new AenvError("internal", `Firecracker refused ${method} ${path}: ${fault.slice(0, 1000)}`);
  }
}
