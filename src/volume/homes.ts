/** All that volumes ask of other hosts. Only a volume's home changes it. src/cluster has the implementation on etcd. */
export interface Homes {
  /**
   * Makes the sandbox the writer of these volumes, and this host their home, with their last saved states. Returns those
   * that have another writer. A sandbox that has no row yet must hold its lock until it has.
   */
  claim(volumeIds: string[], sandboxId: string): Promise<string[]>;
  /** Brings a volume's last saved state to this host, for reading. */
  lookUp(volumeId: string): Promise<void>;
  /** Whether this host may change the volume now. */
  isHere(volumeId: string): boolean;
  /** Before guests run again after an absence: gives up the volumes that other hosts took meanwhile. */
  reconcile(): Promise<void>;
}

/** A single host is the home of every volume. `lookUp` fetches one that only the store has, as after a recovery. */
export function allHere(lookUp: (volumeId: string) => Promise<void>): Homes {
  return {
    claim: (volumeIds) => Promise.all(volumeIds.map(lookUp)).then(() => []),
    lookUp,
    isHere: () => true,
    async reconcile(): Promise<void> {},
  };
}
