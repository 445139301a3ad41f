import { request as httpRequest, type IncomingMessage } from "node:http";
import { pipeline } from "node:stream/promises";
import { AenvError, messageOf } from "../base/errors.ts";
import { headersFor, openUpstream, type Upstream, withoutHopByHop } from "./upstream.ts";

const WITHOUT_BODY: Set<number> = new Set([204, 205, 304]);

/** Pulled by the client, so a slow reader slows the guest. */
function bodyOf(reply: IncomingMessage, close: () => void): ReadableStream<Uint8Array> {
  const chunks: AsyncIterator<Buffer> = reply[Symbol.asyncIterator]();
  return new ReadableStream({
    async pull(controller): Promise<void> {
      const { done, value } = await chunks.next();
      if (done) controller.close();
      else controller.enqueue(value);
    },
    cancel: close,
  });
}

export function responseOf(reply: IncomingMessage, method: string, close: () => void): Response {
  const status = reply.statusCode ?? 0;
  if (status < 200 || status > 599) throw new Error(`it gave the status ${status}`);
  const headers = new Headers();
  for (const [name, values] of Object.entries(reply.headersDistinct)) {
    for (const value of values ?? []) headers.append(name, value);
  }
  const empty = method === "HEAD" || WITHOUT_BODY.has(status);
  if (empty) close();
  return new Response(empty ? null : bodyOf(reply, close), { status, headers: withoutHopByHop(headers) });
}

/** Streams a request to a port of the guest, and its answer back. A client that hangs up is passed on as a hang-up. */
export async function proxyHttp(request: Request, upstream: Upstream): Promise<Response> {
  const socket = await openUpstream(upstream);
  const close = (): void => void socket.destroy();
  request.signal.addEventListener("abort", close);
  try {
    request.signal.throwIfAborted();
    const headers = headersFor(request, upstream);
    if (request.body && !headers["Content-Length"]) headers["Transfer-Encoding"] = "chunked";
    const { method } = request;
    const reply = await new Promise<IncomingMessage>((resolve, reject) => {
      const options = { method, path: upstream.route.target, headers, createConnection: () => socket };
      const outgoing = httpRequest(options, resolve).on("error", reject);
      outgoing.once("socket", () => socket.resume()).once("close", () => reject(new Error("it hung up")));
      if (!request.body) outgoing.end();
      // A guest may answer without reading all of the body.
      else pipeline(request.body, outgoing).catch(() => undefined);
    });
    reply.once("close", close);
    return responseOf(reply, method, close);
  } catch (error) {
    close();
    upstream.agent.closed.throwIfAborted();
    throw new AenvError(
      "unreachable",
      `Port ${upstream.route.port} of the sandbox gave no HTTP answer: ${messageOf(error)}`,
    );
  }
}
