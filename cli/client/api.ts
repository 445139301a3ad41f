import { AenvError } from "../../src/base/errors.ts";
import { isLoopback } from "../../src/base/loopback.ts";
import { NEXT_TOKEN_HEADER, UNREACHED_HEADER } from "../../src/http/api/constants.ts";
import { type Credentials, resolveCredentials, serverKeyPath } from "./credentials.ts";
import { failureOf, fillPath, type Query, queryString, send, unexpected } from "./http.ts";
import type { Answer, Arguments, Method, Path } from "./routes.ts";
import { readCaFile } from "./trust.ts";

/** Long enough for a capture of a large guest under emulation. */
const TIMEOUT_MS: number = 300_000;

interface Input {
  params?: Record<string, string>;
  query?: Query;
  /** Sent as JSON, unless it is bytes. */
  body?: object;
}

interface Page<Items> {
  items: Items;
  /** The nodes of a cluster whose part it lacks. */
  unreached: string | null;
}

/** The server's control plane, as in `api.get("/sandboxes/:id", { params: { id } })`. */
export class Api {
  private authorities?: string[];

  constructor(
    private readonly credentials: Credentials = resolveCredentials(),
    private readonly timeoutMs: number = TIMEOUT_MS,
  ) {}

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

  async get<P extends Path<"get">>(path: P, ...[input]: Arguments<"get", P>): Promise<Answer<"get", P>> {
    return parse(await this.request("get", path, input as Input));
  }

  async post<P extends Path<"post">>(path: P, ...[input]: Arguments<"post", P>): Promise<Answer<"post", P>> {
    return parse(await this.request("post", path, input as Input));
  }

  async put<P extends Path<"put">>(path: P, ...[input]: Arguments<"put", P>): Promise<Answer<"put", P>> {
    return parse(await this.request("put", path, input as Input));
  }

  async patch<P extends Path<"patch">>(path: P, ...[input]: Arguments<"patch", P>): Promise<Answer<"patch", P>> {
    return parse(await this.request("patch", path, input as Input));
  }

  /** The lines of an answer, as they come. */
  async *lines<P extends Path<"get">>(path: P, ...[input]: Arguments<"get", P>): AsyncGenerator<string> {
    const { body } = await this.request("get", path, input as Input);
    let rest = "";
    for await (const text of body?.pipeThrough(new TextDecoderStream()) ?? []) {
      const lines = (rest + text).split("\n");
      rest = lines.pop() ?? "";
      yield* lines;
    }
  }

  /** A POST whose answer says only that it worked. */
  async act<P extends Path<"post">>(path: P, ...[input]: Arguments<"post", P>): Promise<void> {
    await (await this.request("post", path, input as Input)).arrayBuffer();
  }

  async delete<P extends Path<"delete">>(path: P, ...[input]: Arguments<"delete", P>): Promise<void> {
    await (await this.request("delete", path, input as Input)).arrayBuffer();
  }

  /** The bytes of an answer, as they come. */
  async stream<P extends Path<"get">>(path: P, ...[input]: Arguments<"get", P>): Promise<AsyncIterable<Uint8Array>> {
    return (await this.request("get", path, input as Input)).body ?? new Blob([]).stream();
  }

  /** An answer that is not JSON. */
  async bytes(path: Path<"get">): Promise<Buffer> {
    return Buffer.from(await (await this.request("get", path)).arrayBuffer());
  }

  /** Every page of a list. */
  async list<P extends Path<"get">>(path: P, ...input: Arguments<"get", P>): Promise<Answer<"get", P>> {
    const pages = await Array.fromAsync(this.pages(path, ...input));
    return pages.flatMap(({ items }) => items as unknown[]) as Answer<"get", P>;
  }

  /** As `list`, but it fails if any node of a cluster has not given its part. */
  async whole<P extends Path<"get">>(path: P, ...input: Arguments<"get", P>): Promise<Answer<"get", P>> {
    const pages = await Array.fromAsync(this.pages(path, ...input));
    const unreached = pages.find((page) => page.unreached)?.unreached;
    if (unreached)
      throw new AenvError("unavailable", `the answer would be incomplete, as these do not answer: ${unreached}`);
    return pages.flatMap(({ items }) => items as unknown[]) as Answer<"get", P>;
  }

  /** Asks for each page of a list only when it is wanted. */
  async *pages<P extends Path<"get">>(
    path: P,
    ...[given]: Arguments<"get", P>
  ): AsyncGenerator<Page<Answer<"get", P>>> {
    const { params, query } = (given ?? {}) as Input;
    let nextToken: string | undefined;
    do {
      const response = await this.request("get", path, { params, query: { ...query, limit: 100, nextToken } });
      const page = await parse<unknown>(response);
      if (!Array.isArray(page)) throw unexpected(response);
      yield { items: page as Answer<"get", P>, unreached: response.headers.get(UNREACHED_HEADER) };
      nextToken = response.headers.get(NEXT_TOKEN_HEADER) ?? undefined;
    } while (nextToken);
  }

  private async request(method: Method, path: string, input: Input = {}): Promise<Response> {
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

async function parse<T>(response: Response): Promise<T> {
  try {
    return (await response.json()) as T;
  } catch {
    throw unexpected(response);
  }
}
