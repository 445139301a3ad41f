import { History } from "../activity/history.ts";
import { LifecycleEvents } from "../activity/lifecycle-events.ts";
import { Profiles } from "../activity/profiles.ts";
import { Recorder } from "../activity/recorder.ts";
import { applyRetention } from "../activity/retention.ts";
import { StoredHistories } from "../activity/stored-history.ts";
import { Usage } from "../activity/usage.ts";
import { Deliveries, type Webhook } from "../activity/webhooks.ts";
import { repeat } from "../base/repeat.ts";
import { Quotas } from "../capacity/quotas.ts";
import type { Cluster } from "../cluster/cluster.ts";
import { type Directory, LocalDirectory } from "../db/directory.ts";
import type { Project } from "../db/project.ts";
import type { CoreParts } from "../sandbox/parts.ts";
import { StoredBytes } from "../storage/sync/stored-bytes.ts";
import type { StoreSync } from "../storage/sync/sync.ts";
import type { Basics } from "./basics.ts";

const RETENTION_MS = 10_000;

export interface Activity
  extends CoreParts<"quotas" | "profiles" | "history" | "histories" | "recorder" | "lifecycleEvents" | "usage"> {
  projects: Directory<Project>;
  webhooks: Directory<Webhook>;
  deliveries: Deliveries;
  storedBytes: StoredBytes;
}

/** The part of the composition root that keeps track of who has done and used what. */
export function openActivity(
  { config, log }: Basics,
  core: CoreParts<"db" | "objects" | "layers" | "blockExports"> & { storeSync(): StoreSync },
  cluster: Pick<Cluster, "projects" | "webhooks" | "ledger"> | undefined,
  owned: AsyncDisposableStack,
): Activity {
  const { db, objects } = core;
  const projects = cluster?.projects ?? new LocalDirectory<Project>(db, "projects");
  const webhooks = cluster?.webhooks ?? new LocalDirectory<Webhook>(db, "webhooks");
  const stored = new StoredBytes(core);
  const quotas = new Quotas({ projects, storedBytes: (project) => stored.of(project), ledger: cluster?.ledger });
  const profiles = new Profiles(db);
  const history = new History(db, profiles, log, config.historyRetention > 0);
  const lifecycleEvents = new LifecycleEvents(db);
  const deliveries = owned.use(new Deliveries({ db, webhooks, lifecycleEvents, log }));
  const { signal } = owned.adopt(new AbortController(), (stopping) => stopping.abort());
  const retention = { db, historyMs: config.historyRetention * 1000, historyBytes: config.historySize, signal };
  repeat(RETENTION_MS, "remove old history, events and usage", log, signal, async () => {
    await applyRetention(retention);
    if (!signal.aborted) deliveries.sweep();
  });
  const histories = new StoredHistories(history, profiles, objects);
  const [recorder, usage] = [new Recorder(history), new Usage(db, profiles, stored)];
  const records = { profiles, history, histories, recorder, lifecycleEvents, deliveries, usage };
  return { projects, webhooks, quotas, storedBytes: stored, ...records };
}
