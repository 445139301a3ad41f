import { isForeign } from "../block/source.ts";
import type { Heartbeat } from "./heartbeat.ts";
import { Prefix } from "./objects.ts";
import type { SyncParts } from "./parts.ts";

/**
 * The stack that some host derived under `key`, pinned in `pins`. The claim is written before the marks are looked
 * at, so a collector either sees the claim or has left a mark that is seen here.
 */
export async function borrow(
  { objects, layers }: Pick<SyncParts, "objects" | "layers">,
  heartbeat: Heartbeat,
  key: string,
  pins: DisposableStack,
): Promise<string[] | undefined> {
  const found = (await objects.read<{ layers: string[] }>(Prefix.derivations + key))?.layers;
  if (!found) return undefined;
  const unknown = found.filter((id) => !isForeign(id) && !layers.isPinned(id) && !layers.isListed(id));
  using held = new DisposableStack();
  held.use(layers.pin(found));
  await heartbeat.claim();
  for (const id of unknown) {
    if ((await objects.version(Prefix.doomed + id)) || !(await objects.version(Prefix.layers + id))) return undefined;
  }
  pins.use(held.move());
  return found;
}
