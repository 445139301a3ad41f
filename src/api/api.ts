import { openapi } from "@elysiajs/openapi";
import { Elysia, type ValidationError } from "elysia";
import { AenvError, kindOf } from "../base/errors.ts";
import { secretsMatch } from "../base/ids.ts";
import { VERSION } from "../base/version.ts";
import type { Node } from "../server/node.ts";
import { withJsonBody } from "./body.ts";
import { VERSION_HEADER } from "./constants.ts";
import { errorResponse } from "./errors.ts";
import { buildRoutes } from "./routes/builds.ts";
import { coldRoutes } from "./routes/cold.ts";
import { jobRoutes } from "./routes/jobs.ts";
import { observationRoutes } from "./routes/observation.ts";
import { sandboxRoutes } from "./routes/sandboxes.ts";
import { snapshotRoutes } from "./routes/snapshots.ts";
import { storageRoutes } from "./routes/storage.ts";
import { templateBuildRoutes } from "./routes/template-builds.ts";
import { templateRoutes } from "./routes/templates.ts";
import { unimplementedRoutes } from "./routes/unimplemented.ts";
import { volumeContentRoutes } from "./routes/volume-content.ts";
import { volumeRoutes } from "./routes/volumes.ts";

/** These carry their own authorisation, and their bodies are not JSON. */
const UPLOADS = /^\/(uploads\/|volumecontent\/[^/]+\/file$)/;
const OPEN_PATHS: RegExp[] = [/^\/(health|openapi\.json)$/, /^\/volumecontent\//, UPLOADS];

const DOCUMENTATION = {
  info: { title: "aenv", version: VERSION, description: "The control plane. An error is `{code, message}`." },
  components: { securitySchemes: { apiKey: { type: "apiKey", in: "header", name: "X-API-Key" } as const } },
  security: [{ apiKey: [] }],
};

function pathOf(request: Request): string {
  return new URL(request.url).pathname;
}

function authorise(request: Request, apiKey: string): void {
  if (OPEN_PATHS.some((open) => open.test(pathOf(request)))) return;
  const given = request.headers.get("x-api-key");
  if (secretsMatch(given, apiKey)) return;
  const problem = given ? "The API key is wrong" : "The header X-API-Key is missing";
  throw new AenvError("unauthorized", `${problem}. The server's key is AENV_API_KEY, or secrets/api-key in its home`);
}

function invalid(error: Readonly<ValidationError>): AenvError {
  const { path = "", message = "it is not valid" } = error.valueError ?? {};
  const subject = path.slice(1).replaceAll("/", ".") || `The ${error.type}`;
  return new AenvError(error.type === "response" ? "internal" : "invalid", `${subject}: ${message}`);
}

/** The control plane. What fails before a route is found is thrown. */
export function createApi(node: Node, apiKey: string): (request: Request) => Promise<Response> {
  const app = new Elysia()
    .onError({ as: "global" }, ({ code, error, request }) => {
      const pathname = pathOf(request);
      if (code === "NOT_FOUND")
        return errorResponse(new AenvError("not_found", `There is no route ${request.method} ${pathname}`));
      const cause = code === "VALIDATION" ? invalid(error) : error;
      if (kindOf(cause) === "internal" && !request.signal.aborted)
        node.log.error(`${request.method} ${pathname}: ${cause}`);
      return errorResponse(cause);
    })
    .use(openapi({ provider: null, specPath: "/openapi.json", documentation: DOCUMENTATION }))
    .get("/health", () => new Response(null, { status: 204, headers: { [VERSION_HEADER]: VERSION } }))
    .use(sandboxRoutes(node))
    .use(coldRoutes(node))
    .use(observationRoutes(node))
    .use(unimplementedRoutes())
    .use(volumeRoutes(node))
    .use(volumeContentRoutes(node))
    .use(snapshotRoutes(node))
    .use(templateRoutes(node))
    .use(templateBuildRoutes(node))
    .use(jobRoutes(node))
    .use(storageRoutes(node))
    .use(buildRoutes(node));
  return async (request) => {
    authorise(request, apiKey);
    return app.fetch(
      /^(GET|HEAD)$/.test(request.method) || UPLOADS.test(pathOf(request)) ? request : await withJsonBody(request),
    );
  };
}
