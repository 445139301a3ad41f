import { Type } from "@sinclair/typebox";
import { checkName, checkTag, splitName } from "../../../storage/catalog/names.ts";
import type { Tagged } from "../../../storage/catalog/templates.ts";
import { projectOf } from "../callers.ts";
import { jsonPages } from "../json-list.ts";
import type { ApiParts } from "../parts.ts";
import { routes } from "../rules.ts";
import { PageQuery } from "../schemas/common.ts";
import {
  AssignedTags,
  ListedTemplate,
  NewTags,
  RemovedTags,
  TemplateAlias,
  TemplateChange,
  TemplateDetail,
  TemplateNames,
  TemplateTag,
} from "../schemas/templates.ts";
import { TemplateViews, type TemplateViewsParts } from "../template-views.ts";
import { noContent, paged, timestamp } from "../views.ts";

/** Clients may write a tag as `name:tag`. */
function tagsOf(given: string[]): string[] {
  return [...new Set(given.map((text) => (text.includes(":") && checkName(text).tag) || checkTag(text)))];
}

export function templateRoutes(node: ApiParts<"base"> & TemplateViewsParts) {
  const { templates, base } = node;
  const { listing } = node.storeSync;
  const viewsFor = (request: Request): TemplateViews => new TemplateViews(node, projectOf(request));
  const seen = (reference: string, request: Request): string => templates.locate(reference, projectOf(request));
  const own = (reference: string, request: Request): string => templates.locateOwn(reference, projectOf(request));
  const lookUp = (reference: string): Tagged =>
    splitName(reference).tag === undefined
      ? templates.describe(templates.get(reference))
      : templates.resolve(reference);
  const change = async (reference: string, request: Request, isPublic?: boolean): Promise<{ names: string[] }> => {
    const template = templates.get(own(reference, request));
    if (isPublic !== undefined) await templates.setPublic(template, isPublic);
    return { names: viewsFor(request).names(template) };
  };
  const changed = { body: TemplateChange, response: TemplateNames };

  return routes("templates")
    .guard({ auth: "key", placement: "template" })
    .get(
      "/v2/templates",
      async ({ query, set, request }) =>
        paged(await listing.page("template", { project: projectOf(request) }, query), set).map((tagged) =>
          viewsFor(request).listed(tagged),
        ),
      {
        query: Type.Object(PageQuery),
        response: Type.Array(ListedTemplate),
        placement: "all templates",
        detail: { summary: "List templates" },
      },
    )
    .get(
      "/templates",
      ({ request }) => {
        const views = viewsFor(request);
        return jsonPages(listing.pages("template", { project: projectOf(request) }), (tagged) => views.listed(tagged));
      },
      {
        response: Type.Array(ListedTemplate),
        placement: "all templates",
        detail: { summary: "List every template, without pages" },
      },
    )
    .get("/templates/:id", ({ params, request }) => viewsFor(request).detail(lookUp(seen(params.id, request))), {
      response: TemplateDetail,
      detail: { summary: "Describe a template" },
    })
    .get(
      "/templates/aliases/:alias",
      ({ params, request }) => {
        const { template } = lookUp(seen(params.alias, request));
        return { templateID: template.id, public: template.public };
      },
      { response: TemplateAlias, detail: { summary: "Find a name or name:tag, which exists once its build is ready" } },
    )
    .patch("/v2/templates/:id", ({ params, body, request }) => change(params.id, request, body.public), {
      ...changed,
      detail: { summary: "Mark a template public or not. Every project may start the operator's public ones" },
    })
    .patch("/templates/:id", ({ params, body, request }) => change(params.id, request, body.public), {
      ...changed,
      detail: { summary: "Mark a template public or not, as older clients do" },
    })
    .delete(
      "/templates/:id",
      ({ params, request }) => {
        const { template, tag } = lookUp(own(params.id, request));
        return base.delete(template, splitName(params.id).tag === undefined ? undefined : [tag.tag]).then(noContent);
      },
      { detail: { summary: "Delete a template or snapshot, or as name:tag one tag. Its sandboxes carry on" } },
    )
    .get(
      "/templates/:id/tags",
      ({ params, request }) =>
        templates
          .tags(templates.get(seen(params.id, request)).id)
          .map(({ tag, snapshotId, createdAt }) => ({ tag, buildID: snapshotId, createdAt: timestamp(createdAt) })),
      { response: Type.Array(TemplateTag), detail: { summary: "List a template's tags" } },
    )
    .post(
      "/templates/tags",
      async ({ body, request, status }) => {
        const tags = tagsOf(body.tags);
        return status(201, { buildID: (await templates.retag(own(body.target, request), tags)).snapshotId, tags });
      },
      { body: NewTags, response: { 201: AssignedTags }, detail: { summary: "Point tags at a build" } },
    )
    .delete(
      "/templates/tags",
      ({ body, request }) => base.delete(templates.get(own(body.name, request)), tagsOf(body.tags)).then(noContent),
      {
        body: RemovedTags,
        detail: { summary: "Remove tags. A template goes with its last" },
      },
    );
}
