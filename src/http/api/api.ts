import { openapi } from "@elysiajs/openapi";
import { Elysia, type ValidationError } from "elysia";
import { withDeadline } from "../../base/async.ts";
import { AenvError, kindOf } from "../../base/errors.ts";
import { RateLimit } from "../../base/rate-limit.ts";
import { VERSION } from "../../base/version.ts";
import { Metrics } from "../../ops/metrics/metrics.ts";
import { MAX_BODY_BYTES, MAX_OPEN_BODY_BYTES, parseJson, readBody } from "./body.ts";
import { authorise, checkSandbox } from "./callers.ts";
import { errorResponse } from "./errors.ts";
import { IgnoredFields } from "./ignored-fields.ts";
import { fetchNamed, storeIsDown } from "./named.ts";
import { Pacer } from "./pacer.ts";
import type { ApiParts } from "./parts.ts";
import { backupRoutes } from "./routes/backup.ts";
import { buildRoutes } from "./routes/builds.ts";
import { coldRoutes } from "./routes/cold.ts";
import { composeRoutes } from "./routes/compose.ts";
import { consoleRoutes } from "./routes/console.ts";
import { distributionRoutes } from "./routes/distribution.ts";
import { eventRoutes } from "./routes/events.ts";
import { historyRoutes } from "./routes/history.ts";
import { jobRoutes } from "./routes/jobs.ts";
import { keyRoutes } from "./routes/keys.ts";
import { nodeRoutes } from "./routes/nodes.ts";
import { observationRoutes } from "./routes/observation.ts";
import { projectRoutes } from "./routes/projects.ts";
import { sandboxRoutes } from "./routes/sandboxes.ts";
import { serverRoutes } from "./routes/server.ts";
import { sessionRoutes } from "./routes/sessions.ts";
import { snapshotRoutes } from "./routes/snapshots.ts";
import { storageRoutes } from "./routes/storage.ts";
import { templateBuildRoutes } from "./routes/template-builds.ts";
import { templateRoutes } from "./routes/templates.ts";
import { unimplementedRoutes } from "./routes/unimplemented.ts";
import { uploadRoutes } from "./routes/uploads.ts";
import { volumeContentRoutes } from "./routes/volume-content.ts";
import { volumeRoutes } from "./routes/volumes.ts";
import { webhookRoutes } from "./routes/webhooks.ts";
import { type ApiCall, type Placement, type Rules, rulesOf } from "./rules.ts";

const DOCUMENTATION = {
  info: { title: "aenv", version: VERSION, description: "The control plane. An error is `{code, message}`." },
  components: { securitySchemes: { apiKey: { type: "apiKey", in: "header", name: "X-API-Key" } as const } },
  security: [{ apiKey: [] }],
};

/** A call, from when its route is known. */
interface Admitted extends Omit<ApiCall, "serveHere"> {
  route: string;
  json?: unknown;
  nameIgnored?(response: Response): void;
  placement: Placement;
  /** Set while it waits for a cluster to choose its node. */
  unplaced: boolean;
  /** Set if something that it names may be in the store, which did not answer. */
  unsure?: boolean;
}

/** The types of all routes, for clients. */
export type App = ReturnType<typeof allRoutes>;

function invalid(error: Readonly<ValidationError>): AenvError {
  const { path = "", message = "it is not valid" } = error.valueError ?? {};
  const subject = path.slice(1).replaceAll("/", ".") || `The ${error.type}`;
  return new AenvError(error.type === "response" ? "internal" : "invalid", `${subject}: ${message}`);
}

function allRoutes(parts: ApiParts, metrics: Metrics) {
  return new Elysia()
    .use(serverRoutes(metrics))
    .use(sandboxRoutes(parts))
    .use(coldRoutes(parts))
    .use(observationRoutes(parts))
    .use(historyRoutes(parts))
    .use(eventRoutes(parts))
    .use(webhookRoutes(parts))
    .use(keyRoutes(parts))
    .use(sessionRoutes(parts))
    .use(projectRoutes(parts))
    .use(volumeRoutes(parts))
    .use(volumeContentRoutes(parts))
    .use(snapshotRoutes(parts))
    .use(templateRoutes(parts))
    .use(templateBuildRoutes(parts))
    .use(distributionRoutes(parts))
    .use(jobRoutes(parts))
    .use(nodeRoutes(parts))
    .use(storageRoutes(parts))
    .use(backupRoutes(parts))
    .use(uploadRoutes(parts))
    .use(composeRoutes(parts))
    .use(buildRoutes(parts));
}

/** The control plane. Elysia finds a call's route, and that route's rules then decide, before any of the body is read. */
export function createApi(parts: ApiParts): (request: Request) => Promise<Response> {
  const { cluster, config } = parts;
  const rateLimit = new RateLimit(config.rateLimit);
  const metrics = new Metrics(parts);
  const pacer = new Pacer();
  const calls = new WeakMap<Request, Admitted>();

  async function admit(request: Request, route: string, params: Admitted["params"] = {}): Promise<Admitted> {
    const method = request.method === "HEAD" ? "GET" : request.method;
    const { auth, placement, streams } = (rules.get(`${method} ${route}`) ?? rules.get(`ALL ${route}`)) as Rules;
    const call: Admitted = { request, route, params, fields: {}, placement, unplaced: cluster !== undefined };
    call.project = (await authorise(request, auth, parts, rateLimit))?.project;
    if (method !== "GET" && !streams) {
      const reading = readBody(request, auth === "none" ? MAX_OPEN_BODY_BYTES : MAX_BODY_BYTES);
      call.body = await withDeadline(reading, config.requestTimeout * 1000, "Sending the body");
      call.json = parseJson(call.body);
      call.fields = { ...(call.json as object) };
      call.nameIgnored = ignored.find(`${method} ${route}`, call.json);
    }
    calls.set(request, call);
    return call;
  }

  const app = new Elysia()
    .onTransform({ as: "global" }, async (context) => {
      const { request, route, params } = context;
      const call = calls.get(request) ?? (await admit(request, route, params));
      if (call.unplaced) throw new AenvError("unavailable", "No node has been chosen for this call");
      checkSandbox(parts, call);
      call.unsure = !(await fetchNamed(parts, route, call.placement, call));
      context.body = call.json;
    })
    .onError({ as: "global" }, async ({ code, error, request }) => {
      if (kindOf(error) === "not_found" && calls.get(request)?.unsure) return errorResponse(storeIsDown());
      if (code !== "NOT_FOUND") return errorResponse(code === "VALIDATION" ? invalid(error) : error);
      const refusal = await authorise(request, "key", parts, rateLimit).then(
        () => undefined,
        (error: unknown) => error,
      );
      const { pathname } = new URL(request.url);
      return errorResponse(refusal ?? new AenvError("not_found", `There is no route ${request.method} ${pathname}`));
    })
    .use(allRoutes(parts, metrics))
    .use(consoleRoutes())
    .use(unimplementedRoutes());
  const declared = rulesOf(app);
  const ignored: IgnoredFields = new IgnoredFields(app, parts.log);
  app.use(openapi({ provider: null, specPath: "/openapi.json", documentation: DOCUMENTATION }));
  const rules: Map<string, Rules> = declared.set("GET /openapi.json", {
    auth: "none",
    placement: "here",
    streams: false,
  });

  return async (request) => {
    const began = performance.now();
    using _watched = /^(GET|HEAD)$/.test(request.method) ? undefined : metrics.loop.watchCall();
    await pacer.turn(parts.access.ring.verify(request.headers.get("x-api-key"))?.project);
    // So that Elysia parses no body by itself.
    request.headers.delete("content-type");
    // Elysia looks for a URL's path from index 11 on. A user name pads a host that is too short for that.
    const { url } = request;
    if (url.indexOf("/", 8) < 11) Object.defineProperty(request, "url", { value: url.replace("//", "//aenv@") });
    const count = (response: Response): Response => {
      metrics.answered(request.method, calls.get(request)?.route ?? "none", response.status, performance.now() - began);
      return response;
    };
    const response = await app.fetch(request);
    const call = calls.get(request);
    const annotate = (answer: Response): Response => {
      call?.nameIgnored?.(answer);
      return answer;
    };
    if (!cluster || !call?.unplaced) return annotate(count(response));
    call.unplaced = false;
    const serveHere = async (): Promise<Response> => count(await app.fetch(request));
    return annotate(await cluster.place(call.placement, { ...call, serveHere }));
  };
}
