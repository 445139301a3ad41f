/** Answers a guest's DNS queries at its gateway by asking the host's resolvers, which may be on the host's loopback. */
import { createSocket } from "node:dgram";
import { once } from "node:events";
import { connect, isIPv6 } from "node:net";
import { adoptSocket, Descriptor, type Shim } from "../../native-ffi/shim/shim.ts";
import { LINK } from "../guest/link.ts";

export interface Resolver {
  address: string;
  port: number;
}

const PORT = 53;
const HEADER_BYTES = 12;
const MAX_QUERY = 4096;
const SOCKADDR_BYTES = 16;
const MAX_IN_FLIGHT = 64;
const UPSTREAM_MS = 2000;
const IDLE_MS = 10_000;
const Flags = { at: 2, response: 0x8000, recursionAvailable: 0x80, serverFailure: 2 } as const;

function failure(query: Buffer): Buffer {
  const reply = Buffer.from(query);
  const flags = (query.readUInt16BE(Flags.at) & 0x7f00) | Flags.response | Flags.recursionAvailable;
  reply.writeUInt16BE(flags | Flags.serverFailure, Flags.at);
  return reply;
}

async function ask({ address, port }: Resolver, query: Buffer): Promise<Buffer | undefined> {
  const socket = createSocket(isIPv6(address) ? "udp6" : "udp4");
  try {
    socket.connect(port, address, (error?: Error) => (error ? socket.emit("error", error) : socket.send(query)));
    const [reply] = await once(socket, "message", { signal: AbortSignal.timeout(UPSTREAM_MS) });
    return reply as Buffer;
  } catch {
    return undefined;
  } finally {
    socket.on("error", () => {}).close();
  }
}

export class DnsForwarder implements Disposable {
  private readonly stopped = new AbortController();
  private readonly sockets = new DisposableStack();
  private inFlight = 0;

  constructor(
    private readonly shim: Shim,
    namespace: number,
    private readonly resolvers: Resolver[],
  ) {
    const listen = (datagrams: number): number =>
      this.sockets.use(new Descriptor(shim.call("listen_in", namespace, LINK.gatewayAddress, PORT, datagrams))).fd;
    void this.serve(listen(1), (fd) => this.answerDatagram(fd));
    void this.serve(listen(0), (fd) => this.answerStream(fd));
  }

  [Symbol.dispose](): void {
    this.stopped.abort();
    this.sockets.dispose();
  }

  /** A guest that asks too much at once waits in its socket's queue, and costs the server nothing more. */
  private async serve(fd: number, answer: (fd: number) => Promise<void>): Promise<void> {
    const { signal } = this.stopped;
    while ((await this.shim.ready(fd, "read", signal)) && !signal.aborted) {
      this.inFlight++;
      const answered = answer(fd).finally(() => this.inFlight--);
      if (this.inFlight >= MAX_IN_FLIGHT) await answered;
    }
  }

  private async answerDatagram(fd: number): Promise<void> {
    const peer = Buffer.alloc(SOCKADDR_BYTES);
    const received = Buffer.allocUnsafe(MAX_QUERY);
    const size = this.shim.raw.receive_from(fd, received, received.length, peer);
    if (size < HEADER_BYTES) return;
    const query = received.subarray(0, size);
    let reply: Buffer | undefined;
    for (const resolver of this.resolvers) reply ??= await ask(resolver, query);
    reply ??= failure(query);
    if (!this.stopped.signal.aborted) this.shim.raw.send_to(fd, reply, reply.length, peer);
  }

  private async answerStream(listener: number): Promise<void> {
    const fd = this.shim.raw.accept(listener);
    if (fd < 0) return;
    const guest = adoptSocket(fd);
    const [resolver] = this.resolvers;
    const ends = resolver ? [guest, connect(resolver.port, resolver.address)] : [guest];
    const closed = Promise.withResolvers<void>();
    for (const end of ends)
      end.on("error", closed.resolve).on("close", closed.resolve).setTimeout(IDLE_MS, closed.resolve);
    if (ends[1]) guest.pipe(ends[1]).pipe(guest);
    else closed.resolve();
    await closed.promise;
    for (const end of ends) end.destroy();
  }
}
