/** Merges a backup into a running server. It only adds: whatever the server or the store has is newer, and wins. */

import { messageOf } from "../../base/errors.ts";
import { currentVersion } from "../../db/version.ts";
import { isTemplate } from "../../storage/catalog/templates.ts";
import { SILENT_MS } from "../../storage/sync/hosts.ts";
import { Prefix } from "../../storage/sync/objects.ts";
import { type Entry, labelOf, type Restored } from "./entries.ts";
import { newer, openBackup } from "./file.ts";
import { Merger, type MergerParts, type Outcome } from "./merger.ts";
import { ageOf } from "./reviver.ts";

/** With `force`, sandboxes are taken even from a host that has lately been heard of. */
export async function restoreBackup(parts: MergerParts, bytes: Buffer, force: boolean): Promise<Restored[]> {
  const { db, objects, syncState, takeover } = parts;
  const { header, frames } = await openBackup<Entry>(bytes);
  if (header.schema > currentVersion()) throw newer();
  const ownBackup = header.host === syncState.hostId;
  const hostLives = !ownBackup && !force && (await ageOf(objects, Prefix.hosts + header.host)) < SILENT_MS;

  // The store has each sandbox's latest stored pause, and those made since the backup.
  const recoveries = hostLives ? [] : await takeover.recover({ host: header.host, force });
  const results = recoveries.map(({ sandboxID, outcome, detail }): Restored => {
    const recovered: Outcome = { outcome: "restored", detail: detail ?? "as the store had it" };
    return { kind: "sandbox", name: sandboxID, ...(outcome === "recovered" ? recovered : { outcome, detail }) };
  });
  const handled = new Set(recoveries.map(({ sandboxID }) => sandboxID));

  const merger = new Merger(parts, { ownBackup, hostLives });
  const failed = (error: unknown): Outcome => ({ outcome: "failed", detail: messageOf(error) });
  // Release 0.1.0 backs up the variants that it finds in the store, as it does any tag.
  const wanted = (entry: Entry): boolean =>
    entry.type === "tag" ? isTemplate(entry.template) : entry.type !== "sandbox" || !handled.has(entry.record.id);
  for await (const entries of frames) {
    for (const entry of entries.filter(wanted)) {
      results.push({ ...labelOf(entry), ...(await merger.merge(entry).catch(failed)) });
    }
  }
  await db.sync();
  return results;
}
