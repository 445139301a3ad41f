import type { Server, ServerWebSocket, WebSocketHandler } from "bun";
// Bun replaces the module `ws` with its own, which cannot speak over a socket that we hand it.
import GuestSocket from "ws-client";
import { AenvError, messageOf } from "../base/errors.ts";
import { responseOf } from "./http.ts";
import { headersFor, openUpstream, type Upstream } from "./upstream.ts";

export const MAX_MESSAGE: number = 64 << 20;
/** Whoever sends is made to wait while this much has not been passed on. */
const HIGH_WATER: number = 1 << 20;
const Close = { normal: 1000, noStatus: 1005, abnormal: 1006, failed: 1011 } as const;

export type { GuestSocket };

/** Two codes say that none was given, and may not be sent. */
function sendable(code: number): number {
  return code === Close.noStatus ? Close.normal : code === Close.abnormal ? Close.failed : code;
}

/** For `Bun.serve`. Messages cross unchanged, as text or bytes. */
export const websocketRelay: WebSocketHandler<GuestSocket> = {
  maxPayloadLength: MAX_MESSAGE,
  backpressureLimit: 2 * MAX_MESSAGE,
  idleTimeout: 0,
  open(client: ServerWebSocket<GuestSocket>): void {
    const guest = client.data;
    guest.on("message", (data: Buffer, binary) => {
      if (client.send(binary ? data : data.toString()) === -1) guest.pause();
    });
    guest.on("close", (code, reason) => client.close(sendable(code), reason.toString()));
    guest.resume();
  },
  drain: (client) => client.data.resume(),
  message(client, message): void {
    const guest = client.data;
    guest.send(message, () => guest.bufferedAmount < HIGH_WATER && client.resume());
    if (guest.bufferedAmount >= HIGH_WATER) client.pause();
  },
  close(client, code, reason): void {
    client.data.resume();
    client.data.close(sendable(code), reason);
  },
};

/** The guest accepts first, so that its choice of protocol, or its refusal, reaches the client. */
export async function proxyWebSocket(
  request: Request,
  upstream: Upstream,
  server: Server<GuestSocket>,
): Promise<Response | undefined> {
  const socket = await openUpstream(upstream);
  const close = (): void => void socket.destroy();
  const { "Sec-Websocket-Protocol": offered = "", ...rest } = headersFor(request, upstream);
  const headers = Object.fromEntries(Object.entries(rest).filter(([name]) => !name.startsWith("Sec-Websocket-")));
  request.signal.addEventListener("abort", close);
  try {
    const protocols = offered.split(/\s*,\s*/).filter(Boolean);
    const options = { headers, createConnection: () => socket, perMessageDeflate: false, maxPayload: MAX_MESSAGE };
    const guest = new GuestSocket(
      `ws://guest${upstream.route.target}`,
      protocols,
      options as GuestSocket.ClientOptions,
    );
    process.nextTick(() => socket.resume());
    const refusal = await new Promise<Parameters<typeof responseOf>[0] | undefined>((resolve, reject) => {
      guest.on("error", reject).once("unexpected-response", (_, reply) => resolve(reply));
      guest.once("open", () => resolve(guest.pause() ?? undefined));
    });
    if (refusal) return responseOf(refusal.once("close", close), request.method, close);
    request.signal.removeEventListener("abort", close);
    const chosen = guest.protocol ? { headers: { "sec-websocket-protocol": guest.protocol } } : {};
    if (server.upgrade(request, { data: guest, ...chosen })) return undefined;
    throw new Error("the request is no valid WebSocket handshake");
  } catch (error) {
    close();
    throw new AenvError("unreachable", `Cannot open a WebSocket to port ${upstream.route.port}: ${messageOf(error)}`);
  }
}
