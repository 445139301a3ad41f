import { withDeadline } from "../../base/async.ts";
import { isDriveId } from "../catalog/drive-tags.ts";
import { meanings, splitName } from "../catalog/names.ts";
import { idsOf, type Templates } from "../catalog/templates.ts";
import { buildIdOf } from "../catalog/variant-tags.ts";
import type { Evictor } from "./evict.ts";
import type { Puller } from "./pull.ts";

export interface LookUpOptions {
  /** A name that the store lacked when last asked is not asked for again, until the feed has news of it. */
  trustAbsence?: boolean;
  patienceMs?: number;
}

const PATIENCE_MS = 10_000;

/** Finds names in the store when they are first used. */
export class LookUps {
  constructor(
    private readonly templates: Templates,
    private readonly helpers: { puller: Puller; evictor: Evictor; isChecked(): boolean },
  ) {}

  /**
   * Fetches a template, a tag, a volume, a drive or a build's variants that this host does not hold. False if the store
   * was needed, and did not answer.
   */
  async lookUp(reference: string, { trustAbsence, patienceMs = PATIENCE_MS }: LookUpOptions = {}): Promise<boolean> {
    const { puller, evictor, isChecked } = this.helpers;
    const { name, tag } = splitName(reference);
    const known = this.templates.find(reference);
    const hasTag = (id: string): boolean =>
      !tag || this.templates.tags(id).some((each) => each.tag === tag || each.snapshotId === tag);
    if (known) evictor.noteUse(known.id);
    if (known && !puller.isArriving(known.id) && hasTag(known.id)) return true;
    const possible = buildIdOf(name) || isDriveId(name) ? [name] : idsOf(name);
    const ids = known ? [known.id] : possible.filter((id) => !(trustAbsence && puller.isAbsent(id)));
    if (ids.length === 0) return true;
    if (!isChecked()) return false;
    for (const id of ids) evictor.noteUse(id);
    return withDeadline(Promise.all(ids.map((id) => puller.pullTags(id))), patienceMs, "The store").then(
      () => true,
      () => false,
    );
  }

  /** For all that a caller of this project may mean. Once one of them is here, the others need not be asked for each time. */
  async lookUpFor(reference: string, project: string | undefined, options?: LookUpOptions): Promise<boolean> {
    const trustAbsence = this.templates.find(this.templates.locate(reference, project)) !== undefined;
    const looks = meanings(reference, project).map((each) => this.lookUp(each, { trustAbsence, ...options }));
    return (await Promise.all(looks)).every(Boolean);
  }
}
