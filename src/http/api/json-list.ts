/** Lists that can be long, as answers that are encoded a batch at a time while other requests are served. */

import { setImmediate } from "node:timers/promises";
import { AenvError } from "../../base/errors.ts";
import { streamOf } from "../../base/streams.ts";
import type { Tagged } from "../../storage/catalog/templates.ts";
import type { ListedPage } from "../../storage/sync/listing.ts";
import { STORE, UNREACHED_HEADER } from "./constants.ts";

const JSON_TYPE = { "content-type": "application/json" };

/** `batches` is asked for one at a time, and only as fast as the client reads. */
export function jsonList<Item>(
  batches: Iterable<Item[]> | AsyncIterable<Item[]>,
  view: (item: Item) => unknown,
): Response {
  async function* pieces(): AsyncGenerator<Buffer> {
    let opening = "[";
    for await (const batch of batches) {
      if (batch.length > 0) {
        const piece = Buffer.from(opening + JSON.stringify(batch.map(view)).slice(1, -1));
        opening = ",";
        yield piece;
      }
      await setImmediate();
    }
    yield Buffer.from(opening === "[" ? "[]" : "]");
  }
  return new Response(streamOf(pieces()), { headers: JSON_TYPE });
}

/** As `jsonList`, for the catalog's pages. Only the first can say that the store is down: a later one breaks off the answer. */
export async function jsonPages(pages: AsyncGenerator<ListedPage>, view: (item: Tagged) => unknown): Promise<Response> {
  const first: ListedPage = (await pages.next()).value;
  // At once, while this host holds what they refer to.
  const viewed = first.items.map(view);
  async function* batches(): AsyncGenerator<unknown[]> {
    yield viewed;
    for await (const { items, complete } of pages) {
      if (first.complete && !complete) throw new AenvError("unavailable", "The store has stopped answering");
      yield items.map(view);
    }
  }
  const response = jsonList(batches(), (item) => item);
  if (!first.complete) response.headers.set(UNREACHED_HEADER, STORE);
  return response;
}

/** As `jsonList`, for items that are JSON already. */
export function encodedList(items: string[], headers: Record<string, string>): Response {
  return new Response(`[${items.join(",")}]`, { headers: { ...JSON_TYPE, ...headers } });
}
