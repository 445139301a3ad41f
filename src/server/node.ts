/** The composition root: makes every part of a server, and wires them together. */

import { availableParallelism } from "node:os";
import { join } from "node:path";
import { VERSION } from "../base/version.ts";
import { Admission } from "../capacity/admission.ts";
import { hostMemoryReader } from "../capacity/host-memory.ts";
import { MemoryBudget } from "../capacity/memory-budget.ts";
import { Sampler } from "../capacity/sampler.ts";
import { WarmVms } from "../capacity/warm-vms.ts";
import type { ClusterNode } from "../cluster/cluster.ts";
import type { Member } from "../cluster/membership.ts";
import { standAlone } from "../cluster/standalone.ts";
import { Database } from "../db/database.ts";
import type { ApiParts } from "../http/api/parts.ts";
import type { GatewayParts } from "../http/proxy/gateway.ts";
import { ActivityWatch } from "../sandbox/activity-watch.ts";
import { takeCheckpoints } from "../sandbox/checkpoints.ts";
import { ColdStarts } from "../sandbox/cold.ts";
import { Compactor } from "../sandbox/compaction.ts";
import { SINGLE_HOST } from "../sandbox/coordinator.ts";
import { Diffs } from "../sandbox/diffs.ts";
import type { DowntimeParts } from "../sandbox/downtime.ts";
import { SandboxDrives } from "../sandbox/drives.ts";
import { Events } from "../sandbox/events.ts";
import { Extension } from "../sandbox/extension.ts";
import { GuestMetrics } from "../sandbox/guest-metrics.ts";
import { ImageExports } from "../sandbox/image-exports.ts";
import { Launches } from "../sandbox/launches.ts";
import { Lifecycle } from "../sandbox/lifecycle.ts";
import { interruptOnLoss } from "../sandbox/lost-storage.ts";
import { observe } from "../sandbox/observers.ts";
import { Premounted } from "../sandbox/premounted.ts";
import { Reclaimer } from "../sandbox/reclaimer.ts";
import { anyRunning, SandboxRecords } from "../sandbox/records.ts";
import { recover } from "../sandbox/recovery.ts";
import { Rescues } from "../sandbox/rescues.ts";
import { Sandboxes } from "../sandbox/sandboxes.ts";
import { Steps } from "../sandbox/steps.ts";
import { Supervisor } from "../sandbox/supervisor.ts";
import { Takeover } from "../sandbox/takeover.ts";
import { Watchdog } from "../sandbox/watchdog.ts";
import { LayerFolder } from "../storage/block/layer-folder.ts";
import { Layers } from "../storage/catalog/layers.ts";
import { Snapshots } from "../storage/catalog/snapshots.ts";
import { Templates } from "../storage/catalog/templates.ts";
import { openStore } from "../storage/store/open.ts";
import { Objects } from "../storage/sync/objects.ts";
import { SyncState } from "../storage/sync/state.ts";
import { StoreSync } from "../storage/sync/sync.ts";
import { DiskCache } from "../template/disk-cache.ts";
import { modulesLayers } from "../template/modules-layer.ts";
import { Capturer } from "../vm/runtime/capture.ts";
import { Launcher } from "../vm/runtime/launcher.ts";
import { VmPool } from "../vm/runtime/pool.ts";
import { WorkingSets } from "../vm/runtime/working-sets.ts";
import { Cgroups } from "../vm/vmm/cgroups.ts";
import { Consoles } from "../vm/vmm/consoles.ts";
import { Jails } from "../vm/vmm/jail.ts";
import { installMergeable } from "../vm/vmm/mergeable.ts";
import { repairFiles } from "../vm/vmm/repair-files.ts";
import { VolumeAccess } from "../volume/access.ts";
import { VolumeContent } from "../volume/content.ts";
import { Helpers } from "../volume/helpers.ts";
import { VolumeMounts } from "../volume/mounts.ts";
import { Volumes } from "../volume/volumes.ts";
import type { Basics } from "./basics.ts";
import { chooseVmm } from "./choose-vmm.ts";
import { DATABASE } from "./home.ts";
import { openActivity } from "./open-activity.ts";
import { openBlockExports } from "./open-block-exports.ts";
import { openCaptureBudget } from "./open-capture-budget.ts";
import { openNetwork } from "./open-network.ts";
import { openTemplates } from "./open-templates.ts";
import { unpackAssets } from "./unpack.ts";

/** Disposing leaves running sandboxes running, for the next server to adopt. */
export type Node = Omit<ApiParts, "access"> &
  GatewayParts &
  DowntimeParts &
  AsyncDisposable & {
    cluster?: ClusterNode;
    /** The cluster's key, for a server that was given none. */
    clusterKey?: string;
    /** Resolves if the storage daemon has gone, and no other can be started. */
    broken: Promise<void>;
  };

export async function startNode(basics: Basics): Promise<Node> {
  const { shim, home, config, log } = basics;
  await using owned = new AsyncDisposableStack();
  const db = owned.use(new Database(shim, join(home.path, DATABASE)));
  const syncState = new SyncState(db);
  const folder = new LayerFolder(shim, home.layers);
  const layers = new Layers(
    db,
    folder,
    {
      wasSent: (id) => storeSync.wasSent(id),
      release: (ids) => storeSync.release(ids),
      borrow: (key, pins) => storeSync.borrow(key, pins),
    },
    log,
  );
  const snapshots = new Snapshots(db, layers, ({ memory }) => blockExports.memories.forget(memory), log);
  const templates = new Templates(db, snapshots);
  const { applier, ...bootFiles } = await unpackAssets(join(home.path, "assets"), config.kernel);

  /** What guests depend on is taken down only when none is left. */
  const whenEmpty = (takeDown: () => unknown): void =>
    owned.defer(async () => {
      if (!anyRunning(db)) await takeDown();
    });

  home.mountRuntime();
  whenEmpty(() => home.unmountRuntime());
  const storeUrl = config.store ?? join(home.path, "store");
  const blockExports = await openBlockExports(basics, storeUrl, layers);
  whenEmpty(() => blockExports.daemon.stop());
  const objects = new Objects(await openStore(storeUrl, process.env, { writer: syncState.hostId }));
  await blockExports.inherit();
  const { hostId } = syncState;
  const joinable = config.etcd && (await (await import("./open-cluster.ts")).openCluster(basics, hostId, objects));
  const coordinator = joinable?.coordinator ?? SINGLE_HOST;
  const records = new SandboxRecords(db, snapshots, coordinator);
  const stored = { db, objects, layers, blockExports };
  const activity = openActivity(basics, { ...stored, storeSync: () => storeSync }, joinable, owned);
  const catalog = {
    ...activity,
    ...stored,
    syncState,
    snapshots,
    templates,
    records,
    coordinator,
    log,
  };
  const checkpoints = config.checkpointInterval > 0;
  const meteredProjects = (): string[] =>
    [...activity.projects.all()].flatMap(([name, { maxStoredBytes }]) => (maxStoredBytes === undefined ? [] : [name]));
  const syncParts = { ...catalog, checkpoints, meteredProjects };
  const storeSync: StoreSync = owned.use(new StoreSync(syncParts, config.storeGrace * 1000));
  const takeover = new Takeover({ ...catalog, hostId, locks: storeSync.locks });

  const network = owned.use(await openNetwork(basics, whenEmpty));

  const cgroups = await Cgroups.open(`aenv-${home.tag}`, log);
  whenEmpty(() => cgroups.takeDown());
  const consoles = owned.use(new Consoles(shim, home.consoles, log));
  const { runs, scratch } = home;
  const mergeable = config.pageMerging === "on" ? installMergeable(home.runtime) : undefined;
  const jails = new Jails({ shim, cgroups, consoles, runs, scratch, firstUid: config.vmmFirstUid, mergeable });
  const vmm = await chooseVmm({ ...basics, network, jails, bootFiles });
  const vmPool = owned.use(new VmPool({ vmm, network, jails, spares: config.spareVms, log }));
  const machinery = { vmm, vmPool, network, jails, bootFiles, repairFiles: repairFiles(bootFiles, home.runtime) };
  const modulesLayer = modulesLayers(new DiskCache(blockExports, layers));
  const launcher = new Launcher({ ...machinery, ...catalog, modulesLayer, workingSets: new WorkingSets(shim) });
  const sampler = new Sampler(shim);
  const warmVms = new WarmVms(config.warmPause * 1000, log);
  const budget = new MemoryBudget(hostMemoryReader(cgroups.memoryFolder), sampler, config.memoryLimit, warmVms);
  const captureBudget = await openCaptureBudget(basics, vmm, budget);
  const capturer = new Capturer({ db, layers, snapshots, jails, budget: captureBudget, vmm: vmm.identity });
  const events = owned.use(new Events(db, log));
  const supervisor = new Supervisor(records, events, warmVms);
  interruptOnLoss(blockExports, supervisor, warmVms);
  const guestMetrics = owned.use(new GuestMetrics(sampler));
  const building = openTemplates(basics, { ...catalog, storeSync, launcher, capturer }, applier);
  const { variants, diskCache } = building;
  const volumes = new Volumes({ ...catalog, storeSync, diskCache, vmm: vmm.identity });
  const mounts = new VolumeMounts(db, volumes, events);
  const helpers = owned.use(new Helpers({ volumes, templates, variants, launcher, log }));
  const volumeContent = new VolumeContent(new VolumeAccess(volumes, mounts, helpers, supervisor));
  const admission = new Admission({
    concurrency: Math.max(4, 2 * availableParallelism()),
    patienceMs: config.queueTimeout * 1000,
    headroom: () => budget.read().headroom,
  });
  const rescues = new Rescues({ ...catalog, capturer });
  const core = {
    ...catalog,
    supervisor,
    events,
    launcher,
    capturer,
    mounts,
    admission,
    sampler,
    warmVms,
    storeSync,
    takeover,
  };
  const extension = config.customExtensionUrl ? new Extension(config.customExtensionUrl, log) : undefined;
  observe({ ...core, extension });
  const activityWatch = owned.use(new ActivityWatch({ ...core, network }));
  const launches = new Launches({ ...core, jails, extension });
  const lifecycle = new Lifecycle({ ...core, rescues, launches, activityWatch, extension });
  const steps = new Steps({ ...core, lifecycle });
  const diffs = new Diffs({ ...core, lifecycle, steps });
  const imageExports = new ImageExports({ ...core, diffs, images: building.images });
  const drives = new SandboxDrives({ ...core, jails, driveImages: owned.use(building.driveImages) });
  const premounted = new Premounted(core);
  const sandboxes = new Sandboxes({ ...core, lifecycle, variants, drives, premounted, steps });
  const coldStarts = new ColdStarts({ db, images: building.images, drives, snapshots, lifecycle, vmm: vmm.identity });
  owned.defer(async () => {
    await Promise.all([building.builds.stop(), lifecycle.detach(), premounted[Symbol.asyncDispose]()]);
    await warmVms[Symbol.asyncDispose]();
    diffs[Symbol.dispose]();
    await layers.idle();
  });

  const parts = {
    ...basics,
    ...core,
    ...building,
    ...machinery,
    lifecycle,
    sandboxes,
    steps,
    diffs,
    imageExports,
    budget,
  };
  const describe = (): ReturnType<Member["describe"]> => ({
    url: config.advertiseUrl ?? "",
    version: VERSION,
    vmm: vmm.identity,
    variants: true,
    createOptions: true,
    cpuCount: availableParallelism(),
    capacityBytes: budget.capacity(),
    headroomBytes: Math.round(budget.read().headroom),
    running: supervisor.running.size,
    starting: admission.load,
  });
  const cluster = owned.use(await joinable?.join(parts, { describe, cachedLayers: () => blockExports.recent }));
  if (!cluster) standAlone(syncState, home.runtime);
  await recover({ ...parts, runs, consoles });
  if (checkpoints) owned.use(takeCheckpoints(parts, config.checkpointInterval));
  owned.use(new Compactor(parts));
  const reclaimer = owned.use(new Reclaimer({ ...parts, idleSeconds: config.idleTimeout }));
  owned.use(new Watchdog(parts));
  const giveUp = async (id: string): Promise<void> => {
    if (!records.find(id)) return;
    events.announce(id, "was recovered by another host", "warn");
    await sandboxes.delete(id);
  };
  // In a cluster, etcd alone says who has a sandbox.
  await storeSync.start(cluster ? undefined : giveUp);
  network.refill();
  const served = {
    ...parts,
    captureBudget,
    guestMetrics,
    activityWatch,
    volumes,
    volumeContent,
    coldStarts,
    reclaimer,
    examineHost: async () => (await import("../ops/doctor/examine.ts")).examineHost(config, shim),
    cluster,
  };
  const running = owned.move();
  const stop = (): Promise<void> => running.disposeAsync();
  return {
    ...served,
    clusterKey: joinable?.shared.apiKey,
    broken: blockExports.daemon.closed,
    [Symbol.asyncDispose]: stop,
  };
}
