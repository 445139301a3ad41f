import { messageOf } from "../base/errors.ts";
import type { SandboxRecord } from "../db/schema.ts";
import { noteChange, RECOVERY } from "../storage/sync/feed.ts";
import { SILENT_MS } from "../storage/sync/hosts.ts";
import { type HostObject, Prefix, type SandboxObject, unpackSnapshot } from "../storage/sync/objects.ts";
import type { SyncParts } from "../storage/sync/parts.ts";
import type { CoreParts } from "./parts.ts";
import { LOSSES, type Recovery, recovered } from "./state.ts";

export type TakeoverParts = CoreParts<
  "db" | "objects" | "syncState" | "snapshots" | "records" | "coordinator" | "history" | "histories"
> &
  Pick<SyncParts, "hostId" | "locks">;

export interface TakeoverResult {
  sandboxID: string;
  /** The ID and name of the host that had it. */
  host: string;
  hostname: string;
  outcome: "recovered" | "skipped" | "failed";
  detail?: string;
}

/** Moves stored sandboxes from a lost host to this one. */
export class Takeover {
  constructor(private readonly parts: TakeoverParts) {}

  /** Of one host, or of all. Only with `force` does it take from one that has lately been heard of. */
  async recover(options: { host?: string; force?: boolean }): Promise<TakeoverResult[]> {
    const { objects, hostId, records } = this.parts;
    const hosts = new Map<string, { hostname: string; age: number }>();
    for await (const { key, name, age } of objects.list(Prefix.hosts)) {
      hosts.set(name, { hostname: (await objects.read<HostObject>(key))?.hostname ?? "", age });
    }
    const results: TakeoverResult[] = [];
    for await (const { key, name: sandboxID } of objects.list(Prefix.sandboxes)) {
      if (records.find(sandboxID)) continue;
      const result: TakeoverResult = { sandboxID, host: "", hostname: "", outcome: "recovered" };
      try {
        const object = await objects.read<SandboxObject>(key);
        // One of ours that is gone here is about to be deleted there, unless a crash cut its recovery short.
        if (!object || this.parts.syncState.pendingChange(key)) continue;
        const { hostname = "", age = Number.POSITIVE_INFINITY } = hosts.get(object.host) ?? {};
        if (options.host && options.host !== object.host && options.host !== hostname) continue;
        Object.assign(result, { host: object.host, hostname });
        if (age > SILENT_MS || options.force || object.host === hostId)
          result.detail = await this.takePaused(key, object);
        else
          Object.assign(result, { outcome: "skipped", detail: `its host was alive ${Math.round(age / 1000)} s ago` });
      } catch (error) {
        Object.assign(result, { outcome: "failed", detail: messageOf(error) });
      }
      results.push(result);
    }
    await this.parts.db.sync();
    return results;
  }

  stored(id: string): Promise<SandboxObject | undefined> {
    return this.parts.objects.read<SandboxObject>(Prefix.sandboxes + id);
  }

  /** For one that is known to be this host's now, after so many `moves`. Undefined if it was deleted here. */
  async receive(object: SandboxObject, fromNode: string, moves?: number): Promise<SandboxRecord | undefined> {
    const { id, settings } = object.record;
    const key = Prefix.sandboxes + id;
    if (this.parts.syncState.pendingChange(key)) return undefined;
    const capturedAt = object.snapshot.createdAt;
    const record = { ...object.record, settings: { ...settings, moves: moves ?? settings.moves } };
    return await this.take(
      key,
      { ...object, record },
      { source: "cluster", ranOn: object.resumed, fromNode, capturedAt },
    );
  }

  /** Drops the record of a sandbox that another host has now. The store's object is that one's, so it stays. */
  abandon(id: string): Promise<void> {
    const { db, records, syncState, locks } = this.parts;
    const key = Prefix.sandboxes + id;
    return locks.run(key, async () =>
      db.transaction(() => {
        const record = records.find(id);
        if (record) records.delete(record, "moved");
        syncState.markSynced(key, undefined);
      }),
    );
  }

  /** Returns what was lost, if anything. */
  private async takePaused(key: string, object: SandboxObject): Promise<string | undefined> {
    using claim = this.parts.coordinator.claim(object.record.id);
    await claim.granted;
    await noteChange(this.parts.objects, RECOVERY);
    await this.take(key, object, { source: "store", ranOn: object.resumed });
    claim.keep();
    await noteChange(this.parts.objects, RECOVERY);
    return object.resumed ? LOSSES.store : undefined;
  }

  private take(key: string, object: SandboxObject, recovery: Recovery): Promise<SandboxRecord> {
    const record = recovered(object.record, recovery, Date.now());
    const { objects, db, snapshots, records, syncState, hostId, locks, history, histories } = this.parts;
    const snapshot = unpackSnapshot(object.snapshot);
    return locks.run(key, async () => {
      const rows = await histories.fetch(record.id);
      await objects.write(key, { ...object, record, host: hostId, resumed: false });
      db.transaction(() => {
        snapshots.put(snapshot);
        records.insert("recover", record);
        // No version of the store's is like this one, so the next look checks that no other host took it as well.
        syncState.markSynced(key, "taken");
      });
      history.replace(record.id, rows);
      return record;
    });
  }
}
