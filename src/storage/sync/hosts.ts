import { isOutage } from "../../base/errors.ts";
import { type HostObject, inBatches, type ListedObject, Prefix } from "./objects.ts";
import type { SyncParts } from "./parts.ts";

/** A host writes to the store every ten seconds. */
export const SILENT_MS = 60_000;

export interface Host extends ListedObject, Pick<HostObject, "feedsSince"> {}

/** What the heartbeats in the store say of the hosts that use it. */
export class Hosts {
  /** Until this time, some host may have changed a tag without telling the feed and the index. */
  unfedUntil: number = Number.POSITIVE_INFINITY;
  private known = new Map<string, Host>();

  constructor(private readonly parts: Pick<SyncParts, "objects" | "hostId">) {}

  async refresh(): Promise<Host[]> {
    const { objects } = this.parts;
    const hosts: Host[] = [];
    // One that is damaged counts as an old host's, which is the careful guess.
    const read = (key: string): Promise<HostObject | undefined> =>
      objects.read<HostObject>(key).catch((error: unknown) => (isOutage(error) ? Promise.reject(error) : undefined));
    const describe = async (listed: ListedObject): Promise<Host> => {
      const before = this.known.get(listed.name);
      // A host is never downgraded.
      const settled = before && (before.feedsSince !== undefined || before.version === listed.version);
      return { ...listed, feedsSince: (settled ? before : await read(listed.key))?.feedsSince };
    };
    for await (const batch of inBatches(objects.list(Prefix.hosts)))
      hosts.push(...(await Promise.all(batch.map(describe))));
    this.known = new Map(hosts.map((host) => [host.name, host]));
    this.unfedUntil = hosts.reduce(
      (latest, { feedsSince, age }) => Math.max(latest, feedsSince ?? Date.now() - age + SILENT_MS),
      0,
    );
    return hosts;
  }

  /** Whether this host does what one must do for all. Two at once only repeat each other's work. */
  isFirst(silentMs: number): boolean {
    const ahead = ({ name, age, feedsSince }: Host): boolean =>
      name < this.parts.hostId && age < silentMs && feedsSince !== undefined;
    return !this.known.values().some(ahead);
  }
}
