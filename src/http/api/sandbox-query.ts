import { AenvError } from "../../base/errors.ts";
import type { SandboxFilter } from "../../sandbox/records.ts";
import type { Templates } from "../../storage/catalog/templates.ts";
import type { SandboxQuery } from "./schemas/sandboxes.ts";

/** The SDKs percent-encode each key and value once more than a form needs. Text that is not so encoded stays as it is. */
function decoded(text: string): string {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}

function parseState(text: string): SandboxFilter["state"] {
  const states = new Set(text.split(",").map((state) => state.trim().toLowerCase()));
  for (const state of states) {
    if (state !== "running" && state !== "paused")
      throw new AenvError("invalid", `state must be running or paused, not '${state}'`);
  }
  return states.size === 1 ? ([...states][0] as SandboxFilter["state"]) : undefined;
}

export function metadataOf(form: string | undefined): Record<string, string> | undefined {
  const pairs = [...new URLSearchParams(form)].map((pair) => pair.map(decoded));
  return pairs.length > 0 ? Object.fromEntries(pairs) : undefined;
}

export function timeOf(field: string, text: string | undefined): number | undefined {
  const time = text ? Date.parse(text) : undefined;
  if (Number.isNaN(time)) throw new AenvError("invalid", `${field} must be an RFC 3339 time`);
  return time;
}

export function idsOf(list: string | undefined): string[] | undefined {
  return list?.split(",").map((id) => id.trim().toLowerCase());
}

export function filterOf(query: SandboxQuery, templates: Templates, project: string | undefined): SandboxFilter {
  return {
    project,
    metadata: metadataOf(query.metadata),
    state: query.state ? parseState(query.state) : undefined,
    templateId: query.template && (templates.find(templates.locate(query.template, project))?.id ?? query.template),
    startedAfter: timeOf("startedAfter", query.startedAfter),
    idPrefix: query.idPrefix,
    ids: idsOf(query.sandboxIDs),
  };
}
