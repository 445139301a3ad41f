/** What a server sets up once in the host's own namespace: an address pool and a firewall table. */
import { readFileSync, writeFileSync } from "node:fs";
import { AenvError } from "../base/errors.ts";
import { formatAddress, overlaps, parseRange, type Range } from "./addresses.ts";
import type { NetworkTools } from "./tools.ts";

export const POOL_SIZE: number = 2 ** 16;
const FORWARDING = "/proc/sys/net/ipv4/ip_forward";
/** A route this wide or wider is a way out, as VPNs install, and not a network in use. */
const WIDEST_NETWORK: number = 2 ** 24;

/** Private, link-local and otherwise special ranges, cloud metadata services among them. */
export const NEVER_REACHABLE: string[] = [
  "0.0.0.0/8",
  "10.0.0.0/8",
  "100.64.0.0/10",
  "127.0.0.0/8",
  "169.254.0.0/16",
  "172.16.0.0/12",
  "192.0.0.0/24",
  "192.168.0.0/16",
  "224.0.0.0/3",
];

function* candidatePools(): Generator<Range> {
  const blocks = [
    [10, 11, 255],
    [172, 18, 31],
    [100, 64, 127],
  ] as const;
  for (const [first, from, to] of blocks) {
    for (let second = from; second <= to; second++) yield parseRange(`${first}.${second}.0.0/16`) as Range;
  }
}

export class HostNetwork {
  private constructor(
    private readonly tools: NetworkTools,
    private readonly tag: string,
    private readonly pool: Range,
  ) {}

  /** `tag` is six hex digits that stand for the server's home. Finds again what an earlier run left. */
  static async open(tools: NetworkTools, tag: string): Promise<HostNetwork> {
    const host = new HostNetwork(tools, tag, await claimPool(tools, metricOf(tag)));
    await tools.nft(host.ruleset());
    if (readFileSync(FORWARDING, "utf8").trim() !== "1") writeFileSync(FORWARDING, "1");
    return host;
  }

  /** The host's address on every sandbox's link. */
  get address(): string {
    return this.addressOf(1);
  }

  addressOf(slot: number): string {
    return formatAddress(this.pool.first + slot);
  }

  linkOf(slot: number): string {
    return `${this.prefix}${slot.toString(16).padStart(4, "0")}`;
  }

  /** The slots whose links exist. */
  async slots(): Promise<number[]> {
    const names = (await this.tools.list<{ ifname: string }>("link")).map(({ ifname }) => ifname);
    const ours = names.filter((name) => name.startsWith(this.prefix));
    return ours.map((name) => Number.parseInt(name.slice(this.prefix.length), 16));
  }

  /** For when no sandbox runs. Forwarding stays on, since something else may rely on it by now. */
  async remove(): Promise<void> {
    await this.tools.nft(`delete table ${this.table}\n`);
    await this.tools.ip([`route del unreachable ${this.addressOf(0)}/16 metric ${metricOf(this.tag)}`]);
  }

  private get prefix(): string {
    return `ae${this.tag}`;
  }

  private get table(): string {
    return `inet aenv_${this.tag}`;
  }

  private ruleset(): string {
    const links = `"${this.prefix}*"`;
    return `
      table ${this.table}
      delete table ${this.table}
      table ${this.table} {
        chain input {
          type filter hook input priority filter - 10
          iifname ${links} reject with icmpx admin-prohibited
        }
        chain forward {
          type filter hook forward priority filter - 10
          oifname ${links} ct state != { established, related } drop
          iifname ${links} meta nfproto ipv6 drop
          iifname ${links} ip daddr { ${NEVER_REACHABLE.join(", ")} } reject with icmpx admin-prohibited
        }
        chain postrouting {
          type nat hook postrouting priority srcnat
          ip saddr ${this.addressOf(0)}/16 masquerade
        }
      }
    `;
  }
}

function metricOf(tag: string): number {
  return 2 ** 24 + Number.parseInt(tag, 16);
}

/** An unreachable route over the pool marks it as taken for other servers, and its metric says by whom. */
async function claimPool(tools: NetworkTools, metric: number): Promise<Range> {
  const listRoutes = async (): Promise<(Range & { ours: boolean })[]> =>
    (await tools.list<{ dst: string; metric?: number }>("-4", "route", "show", "table", "all")).flatMap((route) => {
      const range = parseRange(route.dst);
      return range && range.last - range.first < WIDEST_NETWORK ? [{ ...range, ours: route.metric === metric }] : [];
    });
  let routes = await listRoutes();
  const claimed = routes.find(({ ours }) => ours);
  if (claimed) return claimed;
  for (const pool of candidatePools()) {
    const taken = (): boolean => routes.some((route) => !route.ours && overlaps(route, pool));
    if (taken()) continue;
    const route = `unreachable ${formatAddress(pool.first)}/16 metric ${metric}`;
    await tools.ip([`route add ${route}`]);
    // Another server may have claimed it in the same moment.
    routes = await listRoutes();
    if (!taken()) return pool;
    await tools.ip([`route del ${route}`]);
  }
  throw new AenvError("exhausted", "Every private /16 overlaps a route of this host, so sandboxes get no addresses");
}
