import { Type } from "@sinclair/typebox";
import { type AnyElysia, Elysia } from "elysia";
import { AenvError } from "../../base/errors.ts";
import type { SandboxSettings } from "../../sandbox/record.ts";
import type { Node } from "../../server/node.ts";
import { errorBody } from "../errors.ts";
import { filterOf } from "../sandbox-query.ts";
import * as schema from "../schemas/sandboxes.ts";
import { refuseFields } from "../unsupported.ts";
import { noContent, paged, Views } from "../views.ts";

/** E2B's default lifetimes, in seconds, on its first and second routes. */
const V1_TIMEOUT = 15;
const V2_TIMEOUT = 300;

function settingsOf(body: schema.NewSandbox, defaultTimeout: number): SandboxSettings {
  for (const [name, value] of Object.entries(body.envVars ?? {})) {
    if (/^$|[=\0]/.test(name) || value.includes("\0")) {
      throw new AenvError("invalid", `envVars: ${JSON.stringify(name.slice(0, 80))} cannot be an environment variable`);
    }
  }
  return {
    metadata: body.metadata ?? {},
    envVars: body.envVars ?? {},
    secure: body.secure ?? true,
    onTimeout: body.autoPause ? "pause" : "kill",
    timeoutSeconds: body.timeout ?? defaultTimeout,
  };
}

export function sandboxRoutes(node: Node): AnyElysia {
  const { sandboxes, records, templates } = node;
  const views = new Views(node);
  const app = new Elysia({ tags: ["sandboxes"] });

  for (const [prefix, defaultTimeout] of [
    ["", V1_TIMEOUT],
    ["/v2", V2_TIMEOUT],
  ] as const) {
    app.post(
      `${prefix}/sandboxes`,
      async ({ body, request, status }) => {
        const record = await sandboxes.create(body.templateID, settingsOf(body, defaultTimeout), request.signal);
        return status(201, views.sandbox(record));
      },
      {
        body: schema.NewSandbox,
        response: { 201: schema.Sandbox },
        transform: ({ body }) => refuseFields(body, ["mcp", "iam", "network", "volumeMounts", "autoResume"]),
        detail: { summary: "Start a sandbox from a template or snapshot" },
      },
    );
    app.post(
      `${prefix}/sandboxes/:id/connect`,
      async ({ params, body, status }) => {
        const { record, resumed } = await sandboxes.connect(params.id, body.timeout ?? V2_TIMEOUT);
        return status(resumed ? 201 : 200, views.sandbox(record));
      },
      {
        body: schema.ConnectRequest,
        response: { 200: schema.Sandbox, 201: schema.Sandbox },
        detail: { summary: "Resume a sandbox if it is paused, and extend its life" },
      },
    );
  }

  return app
    .get(
      "/v2/sandboxes",
      ({ query, set }) =>
        paged(records.list(filterOf(query, templates), query), set).map((record) => views.listed(record)),
      { query: schema.SandboxQuery, response: Type.Array(schema.ListedSandbox), detail: { summary: "List sandboxes" } },
    )
    .get("/sandboxes/:id", ({ params }) => views.detail(sandboxes.get(params.id)), {
      response: schema.SandboxDetail,
      detail: { summary: "Describe a sandbox" },
    })
    .delete("/sandboxes/:id", ({ params }) => sandboxes.delete(params.id).then(noContent), {
      detail: { summary: "Delete a sandbox" },
    })
    .post("/sandboxes/:id/pause", ({ params }) => sandboxes.pause(params.id).then(noContent), {
      detail: { summary: "Pause a sandbox" },
    })
    .post(
      "/sandboxes/:id/timeout",
      ({ params, body }) => sandboxes.setTimeout(params.id, body.timeout, "set").then(noContent),
      {
        body: schema.TimeoutRequest,
        detail: { summary: "Set when a sandbox expires, from now" },
      },
    )
    .post(
      "/sandboxes/:id/refreshes",
      ({ params, body }) => sandboxes.setTimeout(params.id, body.duration ?? V1_TIMEOUT, "extend").then(noContent),
      { body: schema.RefreshRequest, detail: { summary: "Extend a sandbox's life" } },
    )
    .post(
      "/sandboxes/:id/fork",
      async ({ params, body, request, status }) => {
        const options = { count: body.count ?? 1, timeoutSeconds: body.timeout, signal: request.signal };
        const results = (await sandboxes.fork(params.id, options)).map((child) =>
          child.status === "fulfilled" ? { sandbox: views.sandbox(child.value) } : { error: errorBody(child.reason) },
        );
        return status(201, results);
      },
      {
        body: schema.ForkRequest,
        response: { 201: Type.Array(schema.ForkResult) },
        detail: { summary: "Fork a sandbox" },
      },
    );
}
