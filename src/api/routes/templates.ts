import { Type } from "@sinclair/typebox";
import { type AnyElysia, Elysia } from "elysia";
import type { Node } from "../../server/node.ts";
import { PageQuery } from "../schemas/common.ts";
import { Template } from "../schemas/templates.ts";
import { noContent, paged, Views } from "../views.ts";

export function templateRoutes(node: Node): AnyElysia {
  const { templates, base } = node;
  const views = new Views(node);
  return new Elysia({ tags: ["templates"] })
    .get(
      "/v2/templates",
      ({ query, set }) => paged(templates.list("template", {}, query), set).map((tagged) => views.template(tagged)),
      { query: Type.Object(PageQuery), response: Type.Array(Template), detail: { summary: "List templates" } },
    )
    .get("/templates/:id", ({ params }) => views.template(templates.describe(templates.get(params.id))), {
      response: Template,
      detail: { summary: "Describe a template" },
    })
    .delete("/templates/:id", ({ params }) => base.delete(templates.get(params.id)).then(noContent), {
      detail: { summary: "Delete a template or snapshot. Its sandboxes carry on" },
    });
}
