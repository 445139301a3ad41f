import { failureOf, fillPath, queryString } from "../../../cli/client/http.ts";
import type { Method } from "../../../cli/client/routes.ts";
import { type Input, TypedClient } from "../../../cli/client/typed-client.ts";
import { AenvError } from "../../base/errors.ts";
import { linesOf } from "../../base/lines.ts";
import { endSession, session } from "./session.ts";

/** The public API, as the signed-in user or with a key that was typed. */
export class ConsoleApi extends TypedClient {
  constructor(private readonly key?: string) {
    super();
  }

  async *events(lastId: string, signal: AbortSignal): AsyncGenerator<string> {
    yield* linesOf(await this.send("/events/stream", { headers: { "last-event-id": lastId }, signal }));
  }

  protected request(method: Method, path: string, input: Input = {}): Promise<Response> {
    const { params = {}, query = {}, body = method === "post" ? {} : undefined } = input;
    return this.send(fillPath(path, params) + queryString(query), {
      method: method.toUpperCase(),
      headers: body ? { "content-type": "application/json" } : {},
      body: body && JSON.stringify(body),
    });
  }

  private async send(url: string, init: RequestInit): Promise<Response> {
    const key = this.key ?? session.get().token ?? "";
    const headers = { ...init.headers, "x-api-key": key };
    const response = await fetch(url, { ...init, headers, cache: "no-store" }).catch((cause: unknown) => {
      throw new AenvError("unreachable", "The server does not answer", { cause });
    });
    if (response.ok) return response;
    if (response.status === 401 && key === session.get().token)
      endSession("Your sign-in has expired, or its key was revoked. Sign in again to go on from here.");
    const failure = await failureOf(response);
    throw response.status > 501 ? new AenvError("unreachable", failure.message) : failure;
  }
}

export const api: ConsoleApi = new ConsoleApi();
