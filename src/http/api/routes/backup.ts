import { Type } from "@sinclair/typebox";
import { Semaphore } from "../../../base/async.ts";
import { sha256 } from "../../../base/ids.ts";
import { MAX_BACKUP_BYTES } from "../../../ops/backup/file.ts";
import { restoreBackup } from "../../../ops/backup/restore.ts";
import type { RestoreParts } from "../../../ops/backup/reviver.ts";
import { type BackupParts, takeBackup } from "../../../ops/backup/take.ts";
import { readBody } from "../body.ts";
import { refuseSession } from "../callers.ts";
import type { ApiParts } from "../parts.ts";
import { routes } from "../rules.ts";
import { Restored, RestoreQuery } from "../schemas/backup.ts";

export function backupRoutes(parts: RestoreParts & BackupParts & ApiParts<"log">) {
  const lock = new Semaphore(1);
  const serverKeyOf = (request: Request): string => {
    refuseSession(request);
    return request.headers.get("x-api-key") ?? "";
  };
  return routes("storage")
    .guard({ auth: "server key", placement: "here" })
    .get(
      "/backup",
      async ({ request }) => {
        const key = serverKeyOf(request);
        const headers = { "content-type": "application/octet-stream", "cache-control": "no-store" };
        await parts.storeSync.listing.fetchAll();
        return new Response(await lock.run(() => takeBackup(parts, key)), { headers });
      },
      { detail: { summary: "A backup of this node's templates, snapshots, volumes, sandboxes and keys" } },
    )
    .post(
      "/backup/restore",
      ({ request, query }) => {
        const serverKeyHash = sha256(serverKeyOf(request)).toString("hex");
        return lock.run(async () => {
          const bytes = await readBody(request, MAX_BACKUP_BYTES);
          const results = await restoreBackup({ ...parts, serverKeyHash }, bytes, query.force === "true");
          const restored = results.filter(({ outcome }) => outcome === "restored");
          parts.log.info(`Restored ${restored.length} of ${results.length} items from a backup`);
          return results;
        });
      },
      {
        parse: "none",
        query: RestoreQuery,
        response: Type.Array(Restored),
        detail: { summary: "Add what a backup has and this node lacks" },
      },
    );
}
