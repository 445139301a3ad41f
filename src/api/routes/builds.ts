import { Type } from "@sinclair/typebox";
import { type AnyElysia, Elysia } from "elysia";
import { AenvError } from "../../base/errors.ts";
import { parseReference } from "../../image/reference.ts";
import { resolveImage } from "../../image/resolve.ts";
import type { Node } from "../../server/node.ts";
import type { Build } from "../../template/build.ts";
import type { Recipe } from "../../template/builder.ts";
import { queryInteger } from "../schemas/common.ts";
import { BuildStatus, NewTemplate, RequestedBuild, StartBuild } from "../schemas/templates.ts";
import { refuseFields } from "../unsupported.ts";
import { timestamp } from "../views.ts";

const LOG_PAGE = 100;

function recipeOf(body: StartBuild, searchRegistries: string[]): Recipe {
  const { fromImage = "", fromImageRegistry, startCmd, readyCmd, dialect = "e2b" } = body;
  parseReference(fromImage);
  if (fromImageRegistry && fromImageRegistry.type !== "registry") {
    throw new AenvError("invalid", `aenv does not support fromImageRegistry of type ${fromImageRegistry.type}`);
  }
  const credentials = fromImageRegistry && { username: "", password: "", ...fromImageRegistry };
  return {
    startCmd,
    readyCmd,
    dialect,
    image: (signal) => resolveImage(fromImage, { searchRegistries, credentials, signal }),
  };
}

function statusOf(build: Build, offset: number): BuildStatus {
  const entries = build.entries.slice(offset, offset + LOG_PAGE);
  return {
    templateID: build.templateId,
    buildID: build.id,
    status: build.status,
    logs: entries.map(({ message }) => message),
    logEntries: entries.map(({ time, level, message }) => ({ timestamp: timestamp(time), level, message })),
    reason: build.failure === undefined ? undefined : { message: build.failure, step: build.step },
  };
}

export function buildRoutes({ builds, templates, config }: Node): AnyElysia {
  /** A build that ended before this server started is known only by its result. */
  const pastStatus = (id: string, buildId: string): BuildStatus => {
    const { template, tag } =
      buildId === "latest" ? templates.describe(templates.get(id)) : templates.resolve(`${id}:${buildId}`);
    return { templateID: template.id, buildID: tag.snapshotId, status: "ready", logs: [], logEntries: [] };
  };
  return new Elysia({ tags: ["templates"] })
    .post(
      "/v3/templates",
      ({ body, status }) => {
        const { id, templateId, target } = builds.request(body);
        const names = [target.name];
        return status(202, {
          templateID: templateId,
          buildID: id,
          public: false,
          names,
          aliases: names,
          tags: target.tags,
        });
      },
      { body: NewTemplate, response: { 202: RequestedBuild }, detail: { summary: "Ask for a build" } },
    )
    .post(
      "/v2/templates/:id/builds/:buildId",
      ({ params, body }) => {
        const build = builds.find(params.id, params.buildId);
        if (!build) throw new AenvError("not_found", `The build ${params.buildId} was not found. Ask for a new one`);
        void builds.start(build, recipeOf(body, config.searchRegistries));
        return new Response(null, { status: 202 });
      },
      {
        body: StartBuild,
        transform: ({ body }) => refuseFields(body, ["steps", "fromTemplate"]),
        detail: { summary: "Start a build" },
      },
    )
    .get(
      "/templates/:id/builds/:buildId/status",
      ({ params, query }) => {
        const build = builds.find(params.id, params.buildId);
        return build ? statusOf(build, query.logsOffset ?? 0) : pastStatus(params.id, params.buildId);
      },
      {
        query: Type.Object({ logsOffset: queryInteger({ minimum: 0 }) }),
        response: BuildStatus,
        detail: { summary: "A build's state and log. The build ID may be `latest`" },
      },
    );
}
