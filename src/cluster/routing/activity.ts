/** Joins what every node has of metrics, histories, usage and events. */
import { PassThrough } from "node:stream";
import { setTimeout } from "node:timers/promises";
import { addUp, type UsageTotals } from "../../activity/usage.ts";
import { MAX_PAGE, pageToken } from "../../db/page.ts";
import { NEXT_TOKEN_HEADER } from "../../http/api/constants.ts";
import { eventStream, idLine, LAST_EVENT_HEADER, parsePositions } from "../../http/api/event-stream.ts";
import { DEFAULT_EVENTS, type SandboxEvent } from "../../http/api/schemas/events.ts";
import type { ListedHistory } from "../../http/api/schemas/history.ts";
import { answer, gather, LIST_MS } from "./gather.ts";
import type { Call, RoutingParts } from "./parts.ts";

const RECONNECT_MS = 1000;

export async function allMetrics(parts: RoutingParts, call: Call): Promise<Response> {
  const gathered = await gather<{ sandboxes: object }>(parts, call, LIST_MS);
  if (gathered instanceof Response) return gathered;
  return answer({ sandboxes: Object.assign({}, ...gathered.items.map(({ sandboxes }) => sandboxes)) }, gathered);
}

export async function allHistories(parts: RoutingParts, call: Call): Promise<Response> {
  const gathered = await gather<ListedHistory>(parts, call);
  if (gathered instanceof Response) return gathered;
  const query = new URL(call.request.url).searchParams;
  const [limit, ended] = [Number(query.get("limit") ?? MAX_PAGE), query.has("state")];
  const place = ({ sandboxID, endedAt }: ListedHistory): string => (ended ? `${endedAt} ${sandboxID}` : sandboxID);
  const page = gathered.items.toSorted((a, b) => (place(a) < place(b) !== ended ? -1 : 1)).slice(0, limit);
  const last = gathered.ends.length > 0 || page.length < gathered.items.length ? page.at(-1) : undefined;
  const token = last && (ended ? pageToken(Date.parse(last.endedAt ?? ""), last.sandboxID) : last.sandboxID);
  return answer(page, gathered, token ? { [NEXT_TOKEN_HEADER]: token } : {});
}

export async function allUsage(parts: RoutingParts, call: Call): Promise<Response> {
  const gathered = await gather<UsageTotals>(parts, call);
  if (gathered instanceof Response) return gathered;
  const totals = new Map<string, UsageTotals>();
  for (const part of gathered.items) addUp(totals, part);
  return answer(
    [...totals.values()].sort((a, b) => a.group.localeCompare(b.group)),
    gathered,
  );
}

/** An event's ID begins with its time. */
export async function allEvents(parts: RoutingParts, call: Call): Promise<Response> {
  const gathered = await gather<SandboxEvent>(parts, call, LIST_MS);
  if (gathered instanceof Response) return gathered;
  const query = new URL(call.request.url).searchParams;
  const [offset, limit] = [Number(query.get("offset")), Number(query.get("limit") ?? DEFAULT_EVENTS)];
  const events = gathered.items.sort((a, b) => (a.id < b.id ? -1 : 1));
  return answer((query.get("orderAsc") === "true" ? events : events.reverse()).slice(offset, offset + limit), gathered);
}

/** It lasts as long as this node's own stream. Another node's is taken up again where it broke off. */
export async function mergedStream({ peers, membership, self }: RoutingParts, call: Call): Promise<Response> {
  const own = await call.serveHere();
  if (!own.ok) return own;
  const { url, headers } = call.request;
  const positions = parsePositions(headers.get(LAST_EVENT_HEADER));
  return eventStream(call.request, (signal) => {
    const merged = new PassThrough({ objectMode: true, signal }).on("error", () => {});
    const following = new Set([self]);
    const copy = async (response: Response | undefined): Promise<void> => {
      let rest = "";
      for await (const text of response?.body?.pipeThrough(new TextDecoderStream(), { signal }) ?? []) {
        const frames = (rest + text).split("\n\n");
        rest = frames.pop() ?? "";
        for (const [id, ...lines] of frames.map((frame) => frame.split("\n"))) {
          for (const [node, seq] of parsePositions(id)) positions.set(node, seq);
          const frame = `${idLine(positions)}${lines.map((line) => `${line}\n`).join("")}\n`;
          await new Promise((resolve) => merged.write(frame, resolve));
        }
      }
    };
    const follow = async (node: string): Promise<void> => {
      following.add(node);
      const request = new Request(url, {
        headers: { "x-api-key": headers.get("x-api-key") ?? "", [LAST_EVENT_HEADER]: idLine(positions).trim() },
        signal,
      });
      await peers
        .forward(node, { request }, "here")
        .then(copy)
        .catch(() => undefined);
      following.delete(node);
    };
    const keepFollowing = async (): Promise<void> => {
      for (; merged.writable; await setTimeout(RECONNECT_MS, undefined, { signal }))
        for (const node of membership.ids("all")) if (!following.has(node)) void follow(node);
    };
    void Promise.allSettled([keepFollowing(), copy(own).finally(() => merged.end())]);
    return merged;
  });
}
