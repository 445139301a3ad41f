/** It runs in browsers too. */
import { AenvError } from "../../src/base/errors.ts";
import { linesOf } from "../../src/base/lines.ts";
import { NEXT_TOKEN_HEADER, UNREACHED_HEADER } from "../../src/http/api/constants.ts";
import { type Query, unexpected } from "./http.ts";
import type { Answer, Arguments, Method, Path } from "./routes.ts";

export interface Input {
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
export abstract class TypedClient {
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
    yield* linesOf(await this.request("get", path, input as Input));
  }

  /** A POST whose answer says only that it worked. */
  async act<P extends Path<"post">>(path: P, ...[input]: Arguments<"post", P>): Promise<void> {
    await (await this.request("post", path, input as Input)).arrayBuffer();
  }

  /** As `act`, for a PUT. */
  async replace<P extends Path<"put">>(path: P, ...[input]: Arguments<"put", P>): Promise<void> {
    await (await this.request("put", path, input as Input)).arrayBuffer();
  }

  async delete<P extends Path<"delete">>(path: P, ...[input]: Arguments<"delete", P>): Promise<void> {
    await (await this.request("delete", path, input as Input)).arrayBuffer();
  }

  /** The bytes of an answer, as they come. */
  async stream<P extends Path<"get">>(path: P, ...[input]: Arguments<"get", P>): Promise<AsyncIterable<Uint8Array>> {
    return (await this.request("get", path, input as Input)).body ?? new Blob([]).stream();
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
    let nextToken = query?.nextToken;
    do {
      const response = await this.request("get", path, {
        params,
        query: { ...query, limit: query?.limit ?? 100, nextToken },
      });
      const page = await parse<unknown>(response);
      if (!Array.isArray(page)) throw unexpected(response);
      yield { items: page as Answer<"get", P>, unreached: response.headers.get(UNREACHED_HEADER) };
      nextToken = response.headers.get(NEXT_TOKEN_HEADER) ?? undefined;
    } while (nextToken);
  }

  /** It throws unless the answer is a success. */
  protected abstract request(method: Method, path: string, input?: Input): Promise<Response>;
}

async function parse<T>(response: Response): Promise<T> {
  try {
    return (await response.json()) as T;
  } catch {
    throw unexpected(response);
  }
}
