import { openSync } from "node:fs";
import type { Socket } from "node:net";
import { Descriptor } from "../../native-ffi/shim/shim.ts";
import { allFinished } from "../base/async.ts";
import { AenvError, messageOf } from "../base/errors.ts";
import type { Logger } from "../base/log.ts";
import { WarmPool } from "../base/pool.ts";
import { LINK } from "../guest/link.ts";
import { dialAgent } from "./dial.ts";
import { DnsForwarder, type Resolver } from "./dns.ts";
import { type HostNetwork, POOL_SIZE } from "./host.ts";
import type { NetworkTools } from "./tools.ts";

/** A namespace with a tap for one guest, and a way out through the host. It serves one run of one sandbox. */
export interface Slot extends AsyncDisposable {
  readonly index: number;
  readonly namespace: number;
  dial(signal: AbortSignal): Promise<Socket>;
}

/** 0 is the pool's own address, and 1 the host's. */
const FIRST_SLOT = 2;
const WARM_SLOTS = 8;
const UPLINK = "uplink";

/** Every guest has the same address, so whatever it sends, from whatever source, leaves under its slot's. */
const SLOT_RULES = `
  table ip aenv {
    chain postrouting {
      type nat hook postrouting priority srcnat
      oifname "${UPLINK}" masquerade
    }
  }
`;

export class Network implements AsyncDisposable {
  private readonly used = new Set<number>();
  private readonly removals = new Set<Promise<void>>();
  private readonly warm: WarmPool<Slot>;
  private next: number = FIRST_SLOT;

  constructor(
    private readonly tools: NetworkTools,
    private readonly host: HostNetwork,
    private readonly resolvers: Resolver[],
    /** The slots whose links an earlier server left. */
    private readonly inherited: Set<number>,
    log: Logger,
  ) {
    for (const index of inherited) this.used.add(index);
    const onFailure = (error: unknown): void => log.warn(`Cannot prepare network slots: ${messageOf(error)}`);
    this.warm = new WarmPool({ size: WARM_SLOTS, make: () => this.create(), onFailure });
  }

  take(): Promise<Slot> {
    return this.warm.take();
  }

  refill(): void {
    this.warm.refill();
  }

  /** The slot that an earlier server gave to the process `pid`. */
  adopt(index: number, pid: number): Slot {
    using cleanup = new DisposableStack();
    const namespace = cleanup.use(new Descriptor(openSync(`/proc/${pid}/ns/net`, "r")));
    this.inherited.delete(index);
    return this.slot(index, namespace.fd, cleanup);
  }

  /** Removes the links of slots that nobody adopted. */
  async sweep(): Promise<void> {
    for (const index of this.inherited) this.removeLink(index);
    this.inherited.clear();
    await Promise.all(this.removals);
  }

  /** Slots that are in use stay as they are. */
  async [Symbol.asyncDispose](): Promise<void> {
    await this.warm[Symbol.asyncDispose]();
    await Promise.all(this.removals);
  }

  /** Round robin, so that the host has forgotten an address's connections by the time it is used again. */
  private allocate(): number {
    if (this.used.size >= POOL_SIZE - FIRST_SLOT) throw new AenvError("exhausted", "Every network slot is in use");
    while (this.used.has(this.next) || this.next >= POOL_SIZE)
      this.next = Math.max((this.next + 1) % POOL_SIZE, FIRST_SLOT);
    this.used.add(this.next);
    return this.next++;
  }

  private async create(): Promise<Slot> {
    const { tools, host } = this;
    using cleanup = new DisposableStack();
    const { fd: namespace } = cleanup.use(new Descriptor(await tools.shim.job("namespace_create")));
    const index = this.allocate();
    const [link, address] = [host.linkOf(index), host.addressOf(index)];
    const wire = async (): Promise<void> => {
      await tools.ip([
        `link add ${link} type veth peer name ${UPLINK} netns /proc/${process.pid}/fd/${namespace}`,
        `address add ${host.address} peer ${address} dev ${link}`,
        `link set ${link} up`,
      ]);
      const inside = [
        "link set lo up",
        `tuntap add ${LINK.tap} mode tap`,
        `link set ${LINK.tap} address ${LINK.gatewayMac} up`,
        `address add ${LINK.gatewayAddress}/${LINK.prefixLength} dev ${LINK.tap}`,
        `neighbour add ${LINK.guestAddress} lladdr ${LINK.guestMac} dev ${LINK.tap} nud permanent`,
        `address add ${address} peer ${host.address} dev ${UPLINK}`,
        `link set ${UPLINK} up`,
        `route add default via ${host.address} dev ${UPLINK}`,
      ];
      await tools.ip(inside, namespace);
    };
    try {
      await allFinished([wire(), tools.nft(SLOT_RULES, namespace)]);
      return this.slot(index, namespace, cleanup);
    } catch (error) {
      this.removeLink(index);
      throw error;
    }
  }

  /** Takes over what `parts` holds. */
  private slot(index: number, namespace: number, parts: DisposableStack): Slot {
    const { shim } = this.tools;
    parts.use(new DnsForwarder(shim, namespace, this.resolvers));
    parts.defer(() => this.removeLink(index));
    const owned = parts.move();
    return {
      index,
      namespace,
      dial: (signal) => dialAgent(shim, namespace, signal),
      [Symbol.asyncDispose]: async () => owned.dispose(),
    };
  }

  /** A link ends with its namespace, but a closing socket can keep that alive for minutes. */
  private removeLink(index: number): void {
    const removal = this.tools
      .ip([`link del ${this.host.linkOf(index)}`])
      // It may be gone already.
      .catch(() => undefined)
      .then(() => {
        this.used.delete(index);
        this.removals.delete(removal);
      });
    this.removals.add(removal);
  }
}
