/** What keeps an old state of a volume from replacing a later one. */
import { expect, test } from "bun:test";
import { SyncState } from "../../../src/storage/sync/state.ts";
import { allHere } from "../../../src/volume/homes.ts";
import { templateOf, Volumes } from "../../../src/volume/volumes.ts";
import { scratchCatalog } from "../catalog.ts";

const ID = "data";

function open(catalog) {
  const syncState = new SyncState(catalog.db);
  const volumes = new Volumes({ ...catalog, syncState });
  /** As if it came from the store. */
  const pull = (tag, state, disk = []) => {
    const volume = { id: ID, name: "data", token: "token", ...state };
    const manifest = { version: 1, disk, memory: [], memoryMB: 0, diskSizeMB: 1, volume };
    const snapshotId = Bun.randomUUIDv7();
    catalog.snapshots.add({ id: snapshotId, manifest, state: Buffer.alloc(0), createdAt: 0 });
    catalog.templates.publish({ kind: "volume", name: `volume.${ID}`, tags: [tag], snapshotId });
    for (const key of volumes.unstored(ID)) syncState.markSynced(key, "stored");
  };
  return { volumes, pull };
}

test("a lost node's late upload does not count, however many saves it has, and is dropped", async () => {
  await using catalog = scratchCatalog();
  const { volumes, pull } = open(catalog);
  pull("default", { revision: 3, epoch: 0 });
  volumes.beginEpoch(ID);
  pull("default", { revision: 9, epoch: 0 });
  expect(volumes.get(ID)).toMatchObject({ revision: 3, epoch: 1, token: "token" });
  await volumes.dropFormerTags(ID);
  expect(catalog.templates.tags(templateOf(ID)).map(({ tag }) => tag)).toEqual([expect.stringMatching(/^epoch-1-/)]);
  expect(catalog.templates.all("volume")).toHaveLength(1);
});

test("a save by 0.1.0, which knows no epochs, counts if it is a later one", async () => {
  await using catalog = scratchCatalog();
  const { volumes, pull } = open(catalog);
  pull("default", { revision: 3 });
  volumes.beginEpoch(ID);
  expect(volumes.get(ID).epoch).toBe(1);
  pull("default", { revision: 4 });
  expect(volumes.get(ID)).toMatchObject({ revision: 4, tag: "default" });
});

test.each([true, false])("compaction uploads a volume only from its home (at home: %p)", async (isHome) => {
  await using catalog = scratchCatalog();
  const { volumes, pull } = open(catalog);
  volumes.homes = { ...allHere(async () => {}), isHere: () => isHome };
  pull("default", { revision: 2, epoch: 0 }, ["empty", "first", "second"]);
  volumes.sparingCopies(() => catalog.snapshots.applyMerge({ run: ["first", "second"], merged: "both" }));
  expect([volumes.get(ID).layers, volumes.unstored(ID).length]).toEqual([["empty", "both"], isHome ? 1 : 0]);
});
