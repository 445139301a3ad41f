import { constants } from "node:fs";
import { Type } from "@sinclair/typebox";
import { AenvError } from "../../../base/errors.ts";
import { secretsMatch } from "../../../base/ids.ts";
import type { VolumeEntry } from "../../../volume/content.ts";
import type { Volume } from "../../../volume/volumes.ts";
import type { ApiParts } from "../parts.ts";
import { routes } from "../rules.ts";
import * as schema from "../schemas/volumes.ts";
import { noContent } from "../views.ts";

const TYPES: Record<number, schema.VolumeEntry["type"]> = {
  [constants.S_IFREG]: "file",
  [constants.S_IFDIR]: "directory",
  [constants.S_IFLNK]: "symlink",
};

function view({
  name,
  path,
  size,
  mode,
  uid,
  gid,
  accessed,
  modified,
  changed,
  link,
}: VolumeEntry): schema.VolumeEntry {
  const times = { atime: accessed.toISOString(), mtime: modified.toISOString(), ctime: changed.toISOString() };
  const type = TYPES[mode & constants.S_IFMT] ?? "unknown";
  return { name, type, path, size, mode: mode & 0o7777, uid, gid, ...times, target: link?.path };
}

export function hasToken({ headers }: Request, { token }: Volume): boolean {
  return secretsMatch(/^bearer +(\S+)$/i.exec(headers.get("authorization") ?? "")?.[1], token);
}

/** These take the volume's token, and no API key. */
export function volumeContentRoutes({
  volumes: catalog,
  volumeContent: content,
  quotas,
}: ApiParts<"volumes" | "volumeContent" | "quotas">) {
  return routes("volumes", "/volumecontent/:id")
    .guard({ auth: "none", placement: "volumes" })
    .onTransform(({ params, request }) => {
      if (hasToken(request, catalog.get((params as { id: string }).id))) return;
      throw new AenvError("unauthorized", "The volume's token is missing or wrong. Send it as `Authorization: Bearer`");
    })
    .get("/path", async ({ params, query }) => view(await content.stat(params.id, query.path)), {
      query: schema.PathQuery,
      response: schema.VolumeEntry,
      detail: { summary: "Describe a path" },
    })
    .patch("/path", async ({ params, query, body }) => view(await content.update(params.id, query.path, body)), {
      query: schema.PathQuery,
      body: schema.Attributes,
      response: schema.VolumeEntry,
      detail: { summary: "Change a path's owner or mode" },
    })
    .delete("/path", ({ params, query }) => content.remove(params.id, query.path).then(noContent), {
      query: schema.PathQuery,
      detail: { summary: "Remove a file, or a folder with its content" },
    })
    .get("/dir", async ({ params, query }) => (await content.list(params.id, query.path, query.depth ?? 1)).map(view), {
      query: schema.ListQuery,
      response: Type.Array(schema.VolumeEntry),
      detail: { summary: "List a folder" },
    })
    .post(
      "/dir",
      async ({ params, query, status }) => status(201, view(await content.makeFolder(params.id, query.path, query))),
      { query: schema.CreateQuery, response: { 201: schema.VolumeEntry }, detail: { summary: "Make a folder" } },
    )
    .get(
      "/file",
      async ({ params, query }) =>
        new Response(await content.read(params.id, query.path), {
          headers: { "content-type": "application/octet-stream" },
        }),
      { query: schema.PathQuery, detail: { summary: "Download a file" } },
    )
    .put(
      "/file",
      async ({ params, query, request, status }) => {
        await quotas.checkStorage(catalog.get(params.id).project ?? undefined);
        return status(201, view(await content.write(params.id, query.path, request.body ?? [], query)));
      },
      {
        parse: "none",
        query: schema.CreateQuery,
        response: { 201: schema.VolumeEntry },
        detail: { summary: "Upload a file" },
      },
    );
}
