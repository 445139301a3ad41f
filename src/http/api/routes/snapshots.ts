import { Type } from "@sinclair/typebox";
import { callerOf, projectOf } from "../callers.ts";
import type { ApiParts } from "../parts.ts";
import { routes } from "../rules.ts";
import { NewSnapshot, Snapshot, SnapshotQuery } from "../schemas/snapshots.ts";
import { paged, Views, type ViewsParts } from "../views.ts";

export function snapshotRoutes(node: ApiParts<"sandboxes" | "templates"> & ViewsParts) {
  const { sandboxes, templates } = node;
  const views = new Views(node);
  return routes("snapshots")
    .guard({ auth: "key", placement: "template" })
    .post(
      "/sandboxes/:id/snapshots",
      async ({ params, body, request, status }) => {
        const { key, project } = callerOf(request);
        return status(201, views.snapshot(await sandboxes.snapshot(params.id, { ...body, key }), project));
      },
      {
        body: NewSnapshot,
        response: { 201: Snapshot },
        placement: "sandbox",
        detail: { summary: "Snapshot a sandbox, which runs on" },
      },
    )
    .get(
      "/snapshots",
      async ({ query, set, request }) => {
        const project = projectOf(request);
        const id = query.name && (templates.find(templates.locate(query.name, project))?.id ?? query.name);
        const page = await node.storeSync.listing.page(
          "snapshot",
          { sandboxId: query.sandboxID, id, idPrefix: query.idPrefix, project },
          query,
        );
        return paged(page, set).map((tagged) => views.snapshot(tagged, project));
      },
      {
        query: SnapshotQuery,
        response: Type.Array(Snapshot),
        placement: "all snapshots",
        detail: { summary: "List snapshots" },
      },
    )
    .get(
      "/snapshots/:id",
      ({ params, request }) =>
        views.snapshot(templates.resolve(templates.locate(params.id, projectOf(request))), projectOf(request)),
      {
        response: Snapshot,
        detail: { summary: "Describe a snapshot" },
      },
    );
}
