import { type Objects, Prefix } from "../storage/sync/objects.ts";
import type { SyncState } from "../storage/sync/state.ts";

/** Which node of a cluster is a volume's home. docs/internals/formats.md describes it. */
export interface HomeNote {
  node: string;
  /** Differs each time that the volume gets a home. */
  term: string;
}

/**
 * The store's record of the homes of volumes that are in use. It decides nothing, since a store has no compare-and-swap.
 * It is the evidence that a restore of etcd cannot take back.
 */
export class HomeNotes {
  constructor(private readonly parts: { objects: Objects; syncState: SyncState }) {}

  read(volumeId: string): Promise<HomeNote | undefined> {
    return this.parts.objects.read<HomeNote>(Prefix.homes + volumeId);
  }

  /** The terms of the notes that this host has written and not given up, by volume. They outlive its server. */
  own(): Map<string, string> {
    const written = this.parts.syncState.versions(Prefix.homes);
    return new Map(written.entries().map(([key, term]) => [key.slice(Prefix.homes.length), term]));
  }

  async write(volumeId: string, note: HomeNote): Promise<void> {
    await this.parts.objects.write(Prefix.homes + volumeId, note);
    this.parts.syncState.markSynced(Prefix.homes + volumeId, note.term);
  }

  /** Another host's note stays. */
  async remove(volumeId: string): Promise<void> {
    const { objects, syncState } = this.parts;
    if ((await this.read(volumeId))?.node === syncState.hostId) await objects.delete(Prefix.homes + volumeId);
    this.forget(volumeId);
  }

  forget(volumeId: string): void {
    this.parts.syncState.markSynced(Prefix.homes + volumeId, undefined);
  }

  /** Whether the store's object is not the one that this host last wrote or read. */
  async hasChanged(key: string): Promise<boolean> {
    return (await this.parts.objects.version(key)) !== this.parts.syncState.version(key);
  }
}
