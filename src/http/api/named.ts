/** A host holds only the templates that it has used, so whatever a call names is fetched before its handler runs. */
import { AenvError } from "../../base/errors.ts";
import { isId } from "../../base/ids.ts";
import { MAX_DRIVES } from "../../vm/vmm/vmm.ts";
import { catalogName, volumeIdOf } from "../../volume/volumes.ts";
import type { ApiParts } from "./parts.ts";
import type { ApiCall, Placement } from "./rules.ts";

type Call = Pick<ApiCall, "request" | "params" | "fields" | "project">;

const NAMING_FIELDS: string[] = ["name", "alias", "target", "fromTemplate"];
/** A name that is about to be given is usually new, so a store that is down holds up its call only briefly. */
const NEW_NAME_MS = 2000;

const texts = (values: unknown[]): string[] => values.filter((value) => typeof value === "string");

/** The templates and snapshots that a call on the catalog names. */
export function namesIn({ fields, params }: Pick<Call, "fields" | "params">): string[] {
  return texts([params.id ?? params.alias, ...NAMING_FIELDS.map((field) => fields[field])]);
}

function volumesIn({ fields, params, project }: Call): string[] {
  const mounts = Array.isArray(fields.volumeMounts) ? fields.volumeMounts.slice(0, MAX_DRIVES) : [];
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
  const each = (names: unknown[], patienceMs?: number): Promise<boolean>[] =>
    texts(names).map((name) => lookUps.lookUpFor(name, project, { patienceMs }));
  const volumes = (): Promise<boolean>[] => volumesIn(call).map((name) => lookUps.lookUp(name));
  const inQuery = (field: string): Promise<boolean>[] => each([new URL(request.url).searchParams.get(field)]);
  const looks: Partial<Record<Placement, () => Promise<boolean>[]>> = {
    template: () => each(namesIn(call)),
    build: () => each(namesIn(call)),
    sandbox: () => (route.endsWith("/snapshots") ? each([fields.name], NEW_NAME_MS) : []),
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
