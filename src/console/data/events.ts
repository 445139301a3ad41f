/** Follows the server's events, and so also knows whether the server is there. */
import type { SandboxEvent } from "../../http/api/schemas/events.ts";
import { api } from "./api.ts";
import { fleet } from "./fleet.ts";
import { queries, reload } from "./queries.ts";
import { Store } from "./store.ts";

/** The server says something every 15 seconds. */
const SILENT_MS = 40_000;
const RETRY_MS = 1000;
/** After a longer absence, listing again is cheaper than the events that were missed. */
const CATCH_UP_MS = 120_000;
const SNAPSHOTS_MS = 2000;

export const connection: Store<"connecting" | "live" | "lost"> = new Store<"connecting" | "live" | "lost">(
  "connecting",
);

let snapshotsDue = false;

function onEvent({ sandboxId, type }: SandboxEvent): void {
  fleet.touch([sandboxId]);
  if (queries.getQueryState(["sandbox", sandboxId]))
    void queries.invalidateQueries({ queryKey: ["sandbox", sandboxId] });
  if (!type.endsWith(".checkpointed") || snapshotsDue) return;
  snapshotsDue = true;
  setTimeout(() => {
    snapshotsDue = false;
    void reload("snapshots");
  }, SNAPSHOTS_MS);
}

function nextChange(stop: AbortSignal): Promise<unknown> {
  return new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true, signal: stop }));
}

export async function followEvents(stop: AbortSignal): Promise<void> {
  let [lastId, heardAt] = ["", 0];
  connection.set("connecting");
  while (!stop.aborted) {
    // A browser opens only six connections to a host, so a hidden tab gives its own up.
    if (document.hidden) await nextChange(stop);
    if (Date.now() - heardAt > CATCH_UP_MS) lastId = "";
    const own = new AbortController();
    const signal = AbortSignal.any([stop, own.signal]);
    void nextChange(signal).then(() => own.abort("hidden"));
    let silence = setTimeout(() => own.abort(), SILENT_MS);
    try {
      for await (const line of api.events(lastId, signal)) {
        clearTimeout(silence);
        [silence, heardAt] = [setTimeout(() => own.abort(), SILENT_MS), Date.now()];
        if (!lastId) void fleet.list();
        if (connection.get() === "lost") void queries.invalidateQueries();
        if (connection.get() !== "live") connection.set("live");
        if (line.startsWith("id:")) lastId = line.slice("id:".length).trim();
        if (line.startsWith("data:")) onEvent(JSON.parse(line.slice("data:".length)));
      }
    } catch {
      // The banner says so.
    }
    clearTimeout(silence);
    own.abort();
    if (stop.aborted || own.signal.reason === "hidden") continue;
    connection.set("lost");
    lastId = "";
    await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
  }
}
