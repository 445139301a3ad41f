import { posix } from "node:path";
import { setImmediate } from "node:timers/promises";
import { Type } from "@sinclair/typebox";
import { readTimeline } from "../../../activity/timeline.ts";
import { AenvError } from "../../../base/errors.ts";
import { MAX_PAGE, pageToken } from "../../../db/page.ts";
import type { Profile } from "../../../db/schema.ts";
import { sandboxNotFound } from "../../../sandbox/supervisor.ts";
import { projectOf } from "../callers.ts";
import type { ApiParts } from "../parts.ts";
import { routes } from "../rules.ts";
import { idsOf, metadataOf } from "../sandbox-query.ts";
import * as schema from "../schemas/history.ts";
import { paged, progressOf, timestamp } from "../views.ts";

function listed(node: ApiParts<"history">, profile: Profile): schema.ListedHistory {
  const { id, templateId, alias, project, metadata, createdAt, endedAt } = profile;
  const times = { createdAt: timestamp(createdAt), endedAt: endedAt === null ? undefined : timestamp(endedAt) };
  const names = { sandboxID: id, templateID: templateId, alias: alias ?? undefined, project: project ?? undefined };
  return { ...names, metadata, ...times, ...progressOf(node, profile) };
}

export function historyRoutes(
  node: ApiParts<"records" | "profiles" | "history" | "activityWatch" | "steps" | "diffs" | "supervisor">,
) {
  const { records, profiles, history, activityWatch, steps, diffs, supervisor } = node;
  return routes("history")
    .guard({ auth: "key" })
    .get(
      "/sandboxes/:id/history",
      async ({ params: { id }, query: { limit = MAX_PAGE, nextToken }, set }) => {
        const [record, profile] = [records.find(id), profiles.find(id)];
        if (!profile || profile.elsewhere) throw sandboxNotFound(id);
        if (!profile.cursor)
          throw new AenvError("conflict", `The sandbox ${id} has no history: that was turned off, or its time is up`);
        if (record) await activityWatch.catchUp(record, "read");
        // For the capture after its last command.
        if (record?.settings.keepSteps) await supervisor.withLock(id, async () => {});
        const captured = new Set(steps.of(id).map(({ step }) => step));
        const page = await readTimeline(history, id, { afterSeq: Number(nextToken ?? 0), limit });
        return paged(page, set).map(({ origin, time, ...entry }) => ({
          sandboxID: id,
          inheritedFrom: origin === id ? undefined : origin,
          time: timestamp(time),
          ...entry,
          endedAt: "endedAt" in entry && entry.endedAt ? timestamp(entry.endedAt) : undefined,
          captured: (entry.type === "command" && captured.has(entry.step)) || undefined,
        }));
      },
      {
        placement: "history",
        query: schema.HistoryQuery,
        response: Type.Array(schema.HistoryEntry),
        detail: { summary: "What a sandbox has done, oldest first, even after it was deleted" },
      },
    )
    .get(
      "/history",
      async ({ query: { metadata, sandboxIDs, state, limit = MAX_PAGE, nextToken }, request, set }) => {
        const filter = { project: projectOf(request), metadata: metadataOf(metadata), ids: idsOf(sandboxIDs) };
        if (state && sandboxIDs) throw new AenvError("invalid", "Give state or sandboxIDs, and not both");
        const found: Profile[] = [];
        for (const batch of state ? profiles.scanEnded(filter, nextToken) : profiles.scan(filter, nextToken)) {
          if (found.push(...batch.filter(({ cursor, elsewhere }) => cursor && !elsewhere)) > limit) break;
          await setImmediate();
        }
        const last = found[limit] && found[limit - 1];
        const token = last && (state ? pageToken(last.endedAt ?? 0, last.id) : last.id);
        return paged({ items: found.slice(0, limit), nextToken: token }, set).map((each) => listed(node, each));
      },
      {
        placement: "all histories",
        query: schema.HistoriesQuery,
        response: Type.Array(schema.ListedHistory),
        detail: { summary: "List the sandboxes that have a history, deleted ones too, by ID" },
      },
    )
    .get(
      "/diff",
      ({ query: { path, limit = schema.MAX_CHANGES, ...sides }, request }) =>
        diffs.compare({
          ...sides,
          path: path && posix.resolve(path),
          limit,
          project: projectOf(request),
          signal: request.signal,
        }),
      {
        placement: "diff",
        query: schema.DiffQuery,
        response: schema.Diff,
        detail: { summary: "The files of the root disk that differ between two sandboxes or snapshots" },
      },
    );
}
