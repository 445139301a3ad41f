/** What a daemon leaves for the next one, in a folder in memory that lasts as long as the mount. */
import { existsSync, readdirSync, readFileSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { AenvError } from "../../../base/errors.ts";
import type { DiskState } from "../disk.ts";
import type { DeviceState } from "../ublk/ublk.ts";
import type { DaemonSettings, ExportRequest, PeerView } from "./protocol.ts";

/** Of everything in the folder. An upgraded daemon must read every earlier one. Raise `DAEMON_PROTOCOL` with it. */
export const STATE_VERSION = 2;

const SUMMARY = "daemon.json";
const SUFFIX = ".export";

export interface ExportRecord extends ExportRequest, DiskState {
  node: number;
  /** Whose mount it is in. Version 1 had one. */
  worker?: number;
  ublk?: DeviceState;
}

interface Summary {
  version: number;
  /** How many daemons have served the mount. */
  lives: number;
  settings?: DaemonSettings;
  peers?: PeerView;
}

function write(folder: string, name: string, value: object): void {
  const draft = join(folder, `${name}.draft`);
  writeFileSync(draft, JSON.stringify(value), { mode: 0o600 });
  renameSync(draft, join(folder, name));
}

/** Each worker writes the records of its own exports. */
export class ExportRecords {
  constructor(private readonly folder: string) {}

  save(record: ExportRecord): void {
    write(this.folder, record.node + SUFFIX, record);
  }

  remove({ node }: ExportRecord): void {
    rmSync(join(this.folder, node + SUFFIX), { force: true });
  }
}

export class DaemonState {
  private readonly summary: Summary;

  constructor(readonly folder: string) {
    const earlier = existsSync(join(folder, SUMMARY)) ? this.read<Summary>(SUMMARY) : undefined;
    if (earlier && earlier.version > STATE_VERSION) {
      throw new AenvError("unsupported", `A newer aenv left its exports in ${folder}`);
    }
    this.summary = { ...earlier, version: STATE_VERSION, lives: (earlier?.lives ?? 0) + 1 };
    write(this.folder, SUMMARY, this.summary);
  }

  /** Above every node number of an earlier daemon's, which the kernel may still hold pages of. */
  get firstNode(): number {
    return this.summary.lives * 2 ** 32;
  }

  get settings(): DaemonSettings | undefined {
    return this.summary.settings;
  }

  saveSettings(settings: DaemonSettings): void {
    this.summary.settings = settings;
    write(this.folder, SUMMARY, this.summary);
  }

  get peers(): PeerView | undefined {
    return this.summary.peers;
  }

  savePeers(view: PeerView | undefined): void {
    this.summary.peers = view;
    write(this.folder, SUMMARY, this.summary);
  }

  /** Only at the start: it removes the files that none of them needs. */
  inherit(): ExportRecord[] {
    const names = readdirSync(this.folder).filter((name) => name !== SUMMARY);
    const records = names.filter((name) => name.endsWith(SUFFIX)).map((name) => this.read<ExportRecord>(name));
    const tops = new Set(records.flatMap((record) => record.tops));
    for (const name of names) {
      if (!name.endsWith(SUFFIX) && !tops.has(name.split(".")[0] as string)) rmSync(join(this.folder, name));
    }
    return records;
  }

  private read<T>(name: string): T {
    return JSON.parse(readFileSync(join(this.folder, name), "utf8"));
  }
}
