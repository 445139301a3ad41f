import { AenvError } from "../../src/base/errors.ts";
import { isLoopback } from "../../src/base/loopback.ts";
import { type Credentials, resolveCredentials, serverKeyPath } from "./credentials.ts";
import { failureOf, fillPath, queryString, send } from "./http.ts";
import type { Method, Path } from "./routes.ts";
import { readCaFile } from "./trust.ts";
import { type Input, TypedClient } from "./typed-client.ts";

/** Long enough for a capture of a large guest under emulation. */
const TIMEOUT_MS: number = 300_000;

/** The CLI's client, with its credentials. */
export class Api extends TypedClient {
  private authorities?: string[];

  constructor(
    private readonly credentials: Credentials = resolveCredentials(),
    private readonly timeoutMs: number = TIMEOUT_MS,
  ) {
    super();
  }

  get url(): string {
    return this.credentials.url;
  }

  /** What the CA file holds, if there is one. */
  get ca(): string[] | undefined {
    const { caFile } = this.credentials;
    if (caFile) this.authorities ??= readCaFile(caFile);
    return this.authorities;
  }

  /** A request of any kind to this server, without the API key. */
  async send(url: string, init: RequestInit): Promise<Response> {
    return send(url, init, url.startsWith("https:") ? this.ca : undefined);
  }

  /** An answer that is not JSON. */
  async bytes(path: Path<"get">): Promise<Buffer> {
    return Buffer.from(await (await this.request("get", path)).arrayBuffer());
  }

  protected async request(method: Method, path: string, input: Input = {}): Promise<Response> {
    const { params = {}, query = {}, body = method === "post" ? {} : undefined } = input;
    const url = this.url + fillPath(path, params) + queryString(query);
    const { apiKey } = this.credentials;
    if (apiKey && !/^[!-~]+$/.test(apiKey)) throw this.refusal();
    const json = body instanceof Buffer ? undefined : body && JSON.stringify(body);
    const response = await this.send(url, {
      method: method.toUpperCase(),
      headers: { ...(apiKey && { "x-api-key": apiKey }), ...(json && { "content-type": "application/json" }) },
      body: body instanceof Buffer ? body : json,
      signal: Number.isFinite(this.timeoutMs) ? AbortSignal.timeout(this.timeoutMs) : undefined,
    });
    if (response.status === 401) throw this.refusal();
    if (!response.ok) throw await failureOf(response);
    return response;
  }

  private refusal(): AenvError {
    const { url, apiKey, keySource } = this.credentials;
    const from = keySource ? ` from ${keySource}` : "";
    const cause = apiKey ? `the API key${from} is wrong for ${url}` : `${url} needs an API key`;
    const next =
      keySource === "AENV_API_KEY" || keySource === "E2B_API_KEY"
        ? "correct or unset that variable"
        : "run `aenv auth` or set AENV_API_KEY";
    const where = isLoopback(url) ? serverKeyPath() : "secrets/api-key under its home";
    return new AenvError("unauthorized", `${cause}; ${next} (the server keeps its key in ${where})`);
  }
}
