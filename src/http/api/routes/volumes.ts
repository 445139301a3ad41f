import { Type } from "@sinclair/typebox";
import { qualify } from "../../../db/project.ts";
import type { StoredVolume, Volume } from "../../../volume/volumes.ts";
import { callerOf, projectOf } from "../callers.ts";
import type { ApiParts } from "../parts.ts";
import { routes } from "../rules.ts";
import * as schema from "../schemas/volumes.ts";
import { noContent, paged } from "../views.ts";

export function volumeRoutes({
  volumes: catalog,
  mounts,
  quotas,
  config,
}: ApiParts<"volumes" | "mounts" | "quotas" | "config">) {
  // Without a domain, the SDKs would send the token to E2B's own.
  const domain = config.domain ?? `localhost:${config.apiAddr.port}`;
  const view = ({ id, name, token }: Volume): schema.Volume => ({ volumeID: id, name, token, domain });
  const listed =
    (viewer: string | undefined) =>
    ({ id, name, project }: StoredVolume) => ({ volumeID: id, name: viewer ? name : qualify(project, name) });
  return routes("volumes")
    .guard({ auth: "key", placement: "volumes" })
    .post(
      "/volumes",
      async ({ body, request, status }) => {
        await quotas.checkStorage(projectOf(request));
        return status(201, view(await catalog.create(body.name, callerOf(request))));
      },
      {
        body: schema.NewVolume,
        response: { 201: schema.Volume },
        detail: { summary: "Create an empty volume" },
      },
    )
    .get(
      "/volumes",
      async ({ request, set }) => paged(await catalog.all(projectOf(request)), set).map(listed(projectOf(request))),
      {
        response: Type.Array(schema.ListedVolume),
        detail: { summary: "List volumes" },
      },
    )
    .get("/volumes/:id", ({ params, request }) => view(catalog.get(params.id, projectOf(request))), {
      response: schema.Volume,
      detail: { summary: "Describe a volume" },
    })
    .delete(
      "/volumes/:id",
      ({ params, request }) => mounts.deleteVolume(catalog.get(params.id, projectOf(request)).id).then(noContent),
      {
        detail: { summary: "Delete a volume" },
      },
    );
}
