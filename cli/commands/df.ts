import { defineCommand } from "citty";
import type { Space } from "../../src/http/api/schemas/storage.ts";
import { Api } from "../client/api.ts";
import { type Columns, formatOf, printReport } from "../output/list.ts";
import { print } from "../output/streams.ts";
import { formatBytes } from "../output/units.ts";
import { outputFlag } from "../parse/common.ts";

type Place = [name: string, bytes: number, note: string];

const PLACES: Columns<Place> = {
  WHERE: ([name]) => name,
  SIZE: ([, bytes]) => formatBytes(bytes),
  NOTE: ([, , note]) => note,
};

const USERS: Columns<Space["users"][number]> = {
  KIND: (user) => user.kind,
  NAME: (user) => user.name,
  SIZE: (user) => formatBytes(user.bytes),
  "NOT SHARED": (user) => formatBytes(user.ownBytes),
};

export default defineCommand({
  meta: { name: "df", description: "Show what uses the space, on the server's disk and in its store" },
  args: { output: outputFlag },
  async run({ args }): Promise<void> {
    const space = await new Api().get("/storage");
    if (formatOf(args.output) === "json") return print(JSON.stringify(space, null, 2));
    const { localBytes, cache, disks, store, pendingUploads, storeError } = space;
    const places: Place[] = [
      ["only local", localBytes, `${pendingUploads} changes to store${storeError ? `: ${storeError}` : ""}`],
      ["cache", cache.bytes, `of ${formatBytes(cache.limit)}`],
      ["store", store.bytes, `${store.url}, of which ${formatBytes(store.deletingBytes)} is being deleted`],
      ["host memory", disks.cachedBytes, `cached of guests' disks, served by ${disks.export}`],
    ];
    await printReport(places, PLACES, "table");
    if (space.partial) await print("The store is too large to measure here, and holds more than this.");
    await print("");
    await printReport(space.users, USERS, "table");
  },
});
