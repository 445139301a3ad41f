import type { Deliveries } from "../../activity/webhooks.ts";
import type { Logger } from "../../base/log.ts";
import type { RestoreParts } from "../../ops/backup/reviver.ts";
import type { Finding } from "../../ops/doctor/facts.ts";
import type { ReadingsParts } from "../../ops/metrics/readings.ts";
import type { ActivityWatch } from "../../sandbox/activity-watch.ts";
import type { ColdStarts } from "../../sandbox/cold.ts";
import type { Diffs } from "../../sandbox/diffs.ts";
import type { GuestMetrics } from "../../sandbox/guest-metrics.ts";
import type { ImageExports } from "../../sandbox/image-exports.ts";
import type { CoreParts } from "../../sandbox/parts.ts";
import type { Sandboxes } from "../../sandbox/sandboxes.ts";
import type { Steps } from "../../sandbox/steps.ts";
import type { Mirror } from "../../storage/image/registry/mirrored.ts";
import type { StoredBytes } from "../../storage/sync/stored-bytes.ts";
import type { BaseTemplate } from "../../template/base.ts";
import type { Builds } from "../../template/builds.ts";
import type { OnDemand } from "../../template/on-demand.ts";
import type { Uploads } from "../../template/uploads.ts";
import type { VolumeContent } from "../../volume/content.ts";
import type { Volumes } from "../../volume/volumes.ts";
import type { ClusterApi } from "./rules.ts";

interface Parts
  extends RestoreParts,
    ReadingsParts,
    CoreParts<"quotas" | "profiles" | "history" | "lifecycleEvents" | "usage"> {
  sandboxes: Sandboxes;
  coldStarts: ColdStarts;
  guestMetrics: GuestMetrics;
  activityWatch: ActivityWatch;
  steps: Steps;
  diffs: Diffs;
  imageExports: ImageExports;
  deliveries: Deliveries;
  builds: Builds;
  base: BaseTemplate;
  uploads: Uploads;
  onDemand: OnDemand;
  volumes: Volumes;
  volumeContent: VolumeContent;
  storedBytes: StoredBytes;
  examineHost(): Promise<Finding[]>;
  cluster?: ClusterApi;
  log: Logger;
  config: {
    homePath: string;
    storeGrace: number;
    domain?: string;
    apiAddr: { port: number };
    dockerImage: string;
    rateLimit: number;
    requestTimeout: number;
    customExtensionUrl?: string;
    searchRegistries: string[];
    registryMirrors?: Mirror[];
    egressDeny?: string[];
  };
}

/** What routes work on. Each group names the parts that it needs. */
export type ApiParts<Needed extends keyof Parts = keyof Parts> = Pick<Parts, Needed>;
