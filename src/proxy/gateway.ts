import { ENVD_PORT } from "../api/constants.ts";
import { AenvError } from "../base/errors.ts";
import { secretsMatch } from "../base/ids.ts";
import { Envd } from "../envd/envd.ts";
import type { Sandboxes } from "../sandbox/sandboxes.ts";

/** Serves the requests that are addressed to a sandbox, and not to the control plane. */
export class Gateway {
  private readonly envd = new Envd();

  constructor(private readonly sandboxes: Sandboxes) {}

  /** Undefined if the request is not for a sandbox. */
  handle(request: Request): Promise<Response> | undefined {
    const id = request.headers.get("e2b-sandbox-id");
    return id ? this.serve(request, id, Number(request.headers.get("e2b-sandbox-port") ?? ENVD_PORT)) : undefined;
  }

  private async serve(request: Request, id: string, port: number): Promise<Response> {
    if (port !== ENVD_PORT) throw new AenvError("unsupported", `Only port ${ENVD_PORT} of a sandbox is served`);
    const record = this.sandboxes.find(id);
    const guest = record && this.sandboxes.guest(record);
    if (!record || !guest) {
      const message = `The sandbox was not found${record ? ": it is paused" : ""}`;
      return Response.json({ code: 502, message, sandboxId: id }, { status: 502 });
    }
    const open = !record.settings.secure || new URL(request.url).pathname === "/health";
    if (!open && !secretsMatch(request.headers.get("x-access-token"), record.accessToken)) {
      throw new AenvError("unauthorized", "This sandbox needs its access token in the header X-Access-Token");
    }
    return this.envd.handle(request, guest);
  }
}
