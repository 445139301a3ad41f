/**
 * Stands before a real S3 server, and adds `count` templates that it makes up when they are asked for: `task-0` and on,
 * each a copy of the stored snapshot `model`. `requests` logs a line for each request.
 */
import { templateIdOf } from "../../src/storage/catalog/templates.ts";
import { openStore } from "../../src/storage/store/open.ts";
import { indexKeysOf } from "../../src/storage/sync/list-index.ts";
import { Objects, tagKey } from "../../src/storage/sync/objects.ts";
import { BUCKET, PREFIX } from "../support/s3.ts";

const ROOT = `${PREFIX}v1/`;
const PAGE = 1000;

/** The first of `count` sorted keys that comes after this one. */
function positionAfter(key, count, keyAt) {
  let [low, high] = [0, count];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (keyAt(middle) > key) high = middle;
    else low = middle + 1;
  }
  return low;
}

function listing(query, count, keyAt) {
  const prefix = query.get("prefix");
  const after = query.get("continuation-token") ?? query.get("start-after") ?? prefix;
  const first = positionAfter(after, count, (at) => ROOT + keyAt(at));
  const some = Array.from({ length: Math.min(PAGE, count - first) }, (_, at) => ROOT + keyAt(first + at));
  const keys = some.filter((key) => key.startsWith(prefix));
  const facts = '<ETag>"1"</ETag><Size>1</Size><LastModified>2020-01-01T00:00:00Z</LastModified>';
  const next = `<IsTruncated>true</IsTruncated><NextContinuationToken>${keys.at(-1)}</NextContinuationToken>`;
  const contents = keys.map((key) => `<Contents><Key>${key}</Key>${facts}</Contents>`).join("");
  return new Response(
    `<ListBucketResult><Name>${BUCKET}</Name>${keys.length === PAGE ? next : ""}${contents}</ListBucketResult>`,
  );
}

export async function catalogStore(s3, count, model) {
  const real = new Objects(await openStore(s3.env.AENV_STORE, s3.env));
  const original = await real.read(tagKey(templateIdOf(model), "default"));
  const numbers = new Map(Array.from({ length: count }, (_, number) => [templateIdOf(`task-${number}`), number]));
  const ids = [...numbers.keys()].sort();
  const templateOf = (number) => {
    const [name, createdAt] = [`task-${number}`, original.createdAt - count + number];
    return { ...original.template, id: templateIdOf(name), kind: "template", name, sandboxId: null, createdAt };
  };
  const tagOf = async (number) => {
    const snapshot = { ...original.snapshot, id: `build-${number}` };
    let packed;
    const keeper = new Objects({ put: async (_key, bytes) => (packed = bytes) });
    await keeper.write("", { ...original, template: templateOf(number), snapshot });
    return new Response(packed);
  };
  const requests = [];
  const server = Bun.serve({
    hostname: "127.0.0.1",
    port: 0,
    async fetch(request) {
      const { pathname, search, searchParams: query } = new URL(request.url);
      const isListing = query.has("list-type");
      const key = (isListing ? query.get("prefix") : pathname.slice(`/${BUCKET}/`.length)).slice(ROOT.length);
      requests.push(`${isListing ? "LIST" : request.method} ${key}`);
      const number = key.startsWith("tags/") ? numbers.get(key.split("/")[1]) : undefined;
      if (isListing && key === "index/template/all/")
        return listing(query, count, (at) => indexKeysOf(templateOf(count - 1 - at))[0]);
      if (isListing && (key === "tags/" || number !== undefined))
        return listing(query, count, (at) => tagKey(ids[at], "default"));
      if (number !== undefined && request.method === "GET") return tagOf(number);
      const { method, headers } = request;
      const body = ["GET", "HEAD"].includes(method) ? undefined : await request.bytes();
      return fetch(`http://127.0.0.1:${s3.port}${pathname}${search}`, { method, headers, body, decompress: false });
    },
  });
  return {
    env: { ...s3.env, AWS_ENDPOINT_URL: `http://127.0.0.1:${server.port}`, AENV_S3_ADDRESSING: "path" },
    requests,
    [Symbol.asyncDispose]: () => server.stop(true),
  };
}
