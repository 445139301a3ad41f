import { type Static, Type } from "@sinclair/typebox";
import { AenvError } from "../../../base/errors.ts";
import { MAX_PAGE } from "../../../db/page.ts";
import { projectOf } from "../callers.ts";
import type { ApiParts } from "../parts.ts";
import { routes } from "../rules.ts";
import { RecoverRequest, Recovery, SizesQuery, Space, StoredSize } from "../schemas/storage.ts";

export function storageRoutes({
  storeSync,
  takeover,
  templates,
  storedBytes,
}: ApiParts<"storeSync" | "takeover" | "templates" | "storedBytes">) {
  const sizeOf = async (name: string, project: string | undefined): Promise<Static<typeof StoredSize>[]> => {
    const template = templates.find(await storeSync.locate(name, project));
    return template ? [{ name, ...(await storedBytes.ofTemplate(template.id)) }] : [];
  };
  return routes("storage")
    .guard({ auth: "operator key", placement: "here" })
    .get("/storage", () => storeSync.space(), { response: Space, detail: { summary: "What uses the space" } })
    .get(
      "/storage/sizes",
      async ({ query, request }) => {
        const names = query.names.split(",");
        if (names.length > MAX_PAGE) throw new AenvError("invalid", `names: give at most ${MAX_PAGE}`);
        return (await Promise.all(names.map((name) => sizeOf(name, projectOf(request))))).flat();
      },
      {
        auth: "key",
        query: SizesQuery,
        response: Type.Array(StoredSize),
        detail: { summary: "What templates, snapshots and volumes take in the store" },
      },
    )
    .post("/storage/recover", ({ body }) => takeover.recover(body), {
      body: RecoverRequest,
      response: Type.Array(Recovery),
      detail: { summary: "Take over the stored sandboxes of lost hosts" },
    });
}
