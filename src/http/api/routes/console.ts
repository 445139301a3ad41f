/** Serves the console's files from the binary. Nothing of them is read until a browser asks. */
import { assetPath } from "../../../base/assets.ts";
import { AenvError } from "../../../base/errors.ts";
import { randomToken } from "../../../base/ids.ts";
import { refuseCrossSite } from "../cross-site.ts";
import { routes } from "../rules.ts";

/** Each has a hash of its content in its name. */
const ASSET = /^[\w-]+\.(js|css)$/;
const NONCE = /NONCE/g;

const GUARDS: Record<string, string> = {
  "x-content-type-options": "nosniff",
  "referrer-policy": "no-referrer",
  "cross-origin-opener-policy": "same-origin",
  "cross-origin-resource-policy": "same-origin",
};

/** Not 'self' for scripts or styles: a guest's files can be fetched from this origin, by a signed URL. */
function policyFor(nonce: string): string {
  return [
    "default-src 'none'",
    `script-src 'nonce-${nonce}'`,
    `style-src 'nonce-${nonce}'`,
    // The terminal colours its cells so.
    "style-src-attr 'unsafe-inline'",
    "img-src data:",
    "connect-src 'self'",
    "worker-src 'none'",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    "require-trusted-types-for 'script'",
    "trusted-types 'none'",
  ].join("; ");
}

async function page(request: Request): Promise<Response> {
  // Any site may link to it.
  if (request.headers.get("sec-fetch-dest") !== "document") refuseCrossSite(request);
  const nonce = randomToken();
  const html = (await Bun.file(assetPath("console/index.html")).text()).replace(NONCE, nonce);
  const own = { "content-type": "text/html; charset=utf-8", "cache-control": "no-store" };
  return new Response(html, { headers: { ...GUARDS, ...own, "content-security-policy": policyFor(nonce) } });
}

async function asset(request: Request, name: string): Promise<Response> {
  refuseCrossSite(request);
  const file = ASSET.test(name) ? Bun.file(assetPath(`console/${name}.gz`)) : undefined;
  if (!file || !(await file.exists()))
    throw new AenvError("not_found", "This server's console has no such file. Reload the page");
  const packed = await file.bytes();
  const takesGzip = /\bgzip\b/.test(request.headers.get("accept-encoding") ?? "");
  const headers = {
    ...GUARDS,
    ...(takesGzip && { "content-encoding": "gzip" }),
    "content-type": Bun.file(name).type,
    "cache-control": "max-age=31536000, immutable",
    vary: "accept-encoding",
  };
  return new Response(takesGzip ? packed : Bun.gunzipSync(packed), { headers });
}

export function consoleRoutes() {
  return routes("console")
    .guard({ auth: "none", placement: "here, even if cut off", detail: { hide: true } })
    .get("/console", ({ request }) => page(request))
    .get("/console/assets/:name", ({ request, params }) => asset(request, params.name))
    .get("/console/*", ({ request }) => page(request));
}
