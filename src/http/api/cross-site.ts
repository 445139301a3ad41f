import { AenvError } from "../../base/errors.ts";

/** Whether a browser says that a page of another origin made the request. A sandbox's subdomain is one. */
function isCrossSite({ headers }: Request): boolean {
  const [site, origin] = [headers.get("sec-fetch-site"), headers.get("origin")];
  if (site) return site !== "same-origin" && site !== "none";
  // Browsers send that header only over TLS and to loopback. A proxy may have changed the scheme, so only hosts count.
  const own = headers.get("x-forwarded-host")?.split(",")[0] ?? headers.get("host");
  return origin !== null && URL.parse(origin)?.host !== own?.trim().toLowerCase();
}

export function refuseCrossSite(request: Request): void {
  if (isCrossSite(request) || request.headers.has("sec-websocket-key"))
    throw new AenvError("forbidden", "The console takes no request from another site's page, and no WebSocket");
}
