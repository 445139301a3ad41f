/** A sandbox's commands and files, as the SDKs reach them. These requests carry that sandbox's token, and never the session's. */
import { type Client, ConnectError, createClient } from "@connectrpc/connect";
import { createConnectTransport } from "@connectrpc/connect-web";
import { failureOf, queryString } from "../../../cli/client/http.ts";
import { messageOf } from "../../base/errors.ts";
import { Filesystem } from "../../http/envd/gen/filesystem_pb.ts";
import { Process } from "../../http/envd/gen/process_pb.ts";
import type { Detail } from "./sandbox.ts";

export class Guest {
  readonly process: Client<typeof Process>;
  readonly filesystem: Client<typeof Filesystem>;
  private readonly headers: Record<string, string>;

  constructor({ sandboxID, envdAccessToken }: Detail) {
    this.headers = {
      "e2b-sandbox-id": sandboxID,
      ...(envdAccessToken && { "x-access-token": envdAccessToken }),
    };
    const transport = createConnectTransport({
      baseUrl: location.origin,
      useBinaryFormat: true,
      // A page that closes must still be able to end its shell.
      fetch: ((url: string, init: RequestInit) =>
        fetch(url, { ...init, keepalive: url.endsWith("/SendSignal") })) as typeof fetch,
      interceptors: [
        (next) => (request) => {
          for (const [name, value] of Object.entries(this.headers)) request.header.set(name, value);
          return next(request);
        },
      ],
    });
    this.process = createClient(Process, transport);
    this.filesystem = createClient(Filesystem, transport);
  }

  /** The start of a file, which may never end. */
  async head(path: string, bytes: number): Promise<{ text: string; cut: boolean }> {
    const { body } = await this.files(path, {});
    const chunks: Uint8Array<ArrayBuffer>[] = [];
    let length = 0;
    for await (const chunk of body ?? []) {
      chunks.push(chunk);
      length += chunk.length;
      if (length > bytes) break;
    }
    return { text: await new Blob(chunks).slice(0, bytes).text(), cut: length > bytes };
  }

  /** It has a type that no browser shows, whatever the file is. */
  async read(path: string): Promise<Blob> {
    return new Blob([await (await this.files(path, {})).blob()], { type: "application/octet-stream" });
  }

  async write(path: string, file: Blob): Promise<void> {
    await this.files(path, { method: "POST", headers: { "content-type": "application/octet-stream" }, body: file });
  }

  private async files(path: string, init: RequestInit): Promise<Response> {
    const headers = { ...this.headers, ...init.headers };
    const response = await fetch(`/files${queryString({ path })}`, {
      ...init,
      headers,
      cache: "no-store",
    });
    if (!response.ok) throw await failureOf(response);
    return response;
  }
}

/** Without the code that Connect puts in front. */
export function plainMessage(error: unknown): string {
  return error instanceof ConnectError ? error.rawMessage : messageOf(error);
}
