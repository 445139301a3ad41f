/** A host holds only the templates that it has used, so whatever a call names is fetched before its handler runs. */
import { AenvError } from "../../base/errors.ts";
import { isId } from "../../base/ids.ts";
import type { LookUpOptions } from "../../storage/sync/look-up.ts";
import { MAX_DRIVES } from "../../vm/vmm/vmm.ts";
import { catalogName, volumeIdOf } from "../../volume/volumes.ts";
import type { ApiParts } from "./parts.ts";
import type { ApiCall, Placement } from "./rules.ts";
import { MAX_STAGES } from "./schemas/templates.ts";

type Call = Pick<ApiCall, "request" | "params" | "fields" | "project">;

const NAMING_FIELDS: string[] = ["name", "alias", "target"];
/** A name that is about to be given is usually new, so a store that is down holds up its call only briefly. */
const NEW_NAME: LookUpOptions = { patienceMs: 2000 };

const texts = (values: unknown[]): string[] => values.filter((value) => typeof value === "string");

/** The fields are not validated yet, so a list of them is cut to what a valid one may have. */
function itemsOf(list: unknown, most: number): (Record<string, unknown> | undefined)[] {
  return Array.isArray(list) ? list.slice(0, most) : [];
}

function originsIn(fields: Call["fields"]): unknown[] {
  return [fields, ...itemsOf(fields.stages, MAX_STAGES)].map((stage) => stage?.fromTemplate);
}

/** The templates and snapshots that a call on the catalog names. */
export function namesIn({ fields, params }: Pick<Call, "fields" | "params">): string[] {
  return texts([params.id ?? params.alias, ...NAMING_FIELDS.map((field) => fields[field]), ...originsIn(fields)]);
}

function volumesIn({ fields, params, project }: Call): string[] {
  const mounts = itemsOf(fields.volumeMounts, MAX_DRIVES);
  const names = texts([fields.name, ...mounts.map((mount) => mount?.name)]);
  return [...texts([params.id]), ...names.map((name) => volumeIdOf(name, project))].filter(isId).map(catalogName);
}

/** False if the store was needed, and did not answer. */
export async function fetchNamed(
  { storeSync: { lookUps } }: ApiParts<"storeSync">,
  route: string,
  placement: Placement,
  call: Call,
): Promise<boolean> {
  const { request, fields, project } = call;
  const each = (names: unknown[], options?: LookUpOptions): Promise<boolean>[] =>
    texts(names).map((name) => lookUps.lookUpFor(name, project, options));
  const volumes = (): Promise<boolean>[] => volumesIn(call).map((name) => lookUps.lookUp(name));
  const inQuery = (field: string): Promise<boolean>[] => each([new URL(request.url).searchParams.get(field)]);
  const looks: Partial<Record<Placement, () => Promise<boolean>[]>> = {
    template: () => each(namesIn(call)),
    // A new template's build is asked for its status again and again.
    build: () => [
      ...each([call.params.id], { ...NEW_NAME, trustAbsence: true }),
      ...each([fields.name, fields.alias], NEW_NAME),
      ...each(originsIn(fields)),
    ],
    sandbox: () => (route.endsWith("/snapshots") ? each([fields.name], NEW_NAME) : []),
    "new sandbox": () => [...each([fields.templateID]), ...volumes()],
    volumes,
    "all snapshots": () => inQuery("name"),
    "all sandboxes": () => inQuery("template"),
    "page of sandboxes": () => inQuery("template"),
  };
  return (await Promise.all(looks[placement]?.() ?? [])).every(Boolean);
}

export function storeIsDown(): AenvError {
  return new AenvError(
    "unavailable",
    "This host does not hold what the call names, and cannot reach its store. Try again",
  );
}
