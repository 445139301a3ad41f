import type { Socket } from "node:net";
import { adoptSocket, Descriptor, type Shim } from "../../native-ffi/shim/shim.ts";
import { LINK } from "../guest/link.ts";

/** The kernel repeats a lost SYN only after a second. Starting afresh is quicker, at doubling intervals. */
const FIRST_PATIENCE_MS = 250;
const LONGEST_PATIENCE_MS = 4000;
const REFUSED_PAUSE_MS = 10;

/** Connects to the agent of the guest in a namespace, until it accepts or `signal` aborts. */
export async function dialAgent(shim: Shim, namespace: number, signal: AbortSignal): Promise<Socket> {
  for (let patience = FIRST_PATIENCE_MS; ; patience = Math.min(2 * patience, LONGEST_PATIENCE_MS)) {
    signal.throwIfAborted();
    using socket = new Descriptor(shim.call("connect_in", namespace, LINK.guestAddress, LINK.agentPort));
    const answered = await shim.ready(socket.fd, "write", AbortSignal.any([signal, AbortSignal.timeout(patience)]));
    if (answered && shim.raw.socket_error(socket.fd) === 0) return adoptSocket(socket.release());
    if (answered) await Bun.sleep(REFUSED_PAUSE_MS);
  }
}
