import type { Upload } from "../../src/api/schemas/templates.ts";
import type { Archive } from "../dockerfile/archive.ts";
import { StatusLine } from "../output/status-line.ts";
import { formatBytes } from "../output/units.ts";
import type { Api } from "./api.ts";
import { failureOf, route, send } from "./http.ts";

/** Sends the files of a COPY, unless the server has them. */
export async function uploadArchive(api: Api, templateID: string, archive: Archive): Promise<void> {
  const { present, url } = await api.get<Upload>(route`/templates/${templateID}/files/${archive.hash}`);
  if (present) return;
  let sent = 0;
  using _line = new StatusLine(() => `Sending the context (${formatBytes(sent)})`);
  const chunks = archive.bytes();
  const body = new ReadableStream<Uint8Array>({
    async pull(controller): Promise<void> {
      const { done, value } = await chunks.next();
      if (done) return controller.close();
      sent += value.length;
      controller.enqueue(value);
    },
  });
  const response = await send(url, { method: "PUT", body });
  if (!response.ok) throw await failureOf(response);
  await response.arrayBuffer();
}
