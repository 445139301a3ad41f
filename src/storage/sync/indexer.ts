import { allFinished, SingleFlight } from "../../base/async.ts";
import { isOutage, messageOf } from "../../base/errors.ts";
import { LATE_MS } from "./feed.ts";
import type { Hosts } from "./hosts.ts";
import { ListIndex } from "./list-index.ts";
import { inBatches, type ListedObject, Prefix, type TagObject } from "./objects.ts";
import type { SyncParts } from "./parts.ts";

const STATE: string = `${Prefix.index}state`;
const SAVE_MS = 10_000;

interface IndexState {
  /** Every tag that was written before this time is in the index. */
  completeUntil: number;
  /** A pass that was cut short, for any host to go on with. */
  pass?: { began: number; after: string };
}

/** Puts the tags that hosts of 0.1.0 wrote into the index. */
export class Indexer {
  private completeUntil = 0;
  private readonly flight = new SingleFlight<void>();

  constructor(
    private readonly parts: Pick<SyncParts, "objects" | "signal" | "log">,
    private readonly hosts: Pick<Hosts, "unfedUntil">,
  ) {}

  get isComplete(): boolean {
    return this.completeUntil > this.hosts.unfedUntil;
  }

  /** A store without tags is indexed already, and then stays so. */
  async open(): Promise<void> {
    const { objects } = this.parts;
    const state = await objects.read<IndexState>(STATE);
    if (state) this.completeUntil = state.completeUntil;
    else if ((await objects.list(Prefix.tags).next()).done) await this.catchUp();
  }

  catchUp(): Promise<void> {
    return this.flight.run(STATE, () => this.pass());
  }

  private async pass(): Promise<void> {
    const { objects, signal } = this.parts;
    const state = (await objects.read<IndexState>(STATE)) ?? { completeUntil: 0 };
    this.completeUntil = state.completeUntil;
    if (this.isComplete) return;
    const { began, after } = state.pass ?? { began: Date.now(), after: "" };
    const isNew = ({ age }: ListedObject): boolean => Date.now() - age > state.completeUntil - LATE_MS;
    let savedAt = Date.now();
    for await (const batch of inBatches(objects.list(Prefix.tags, after))) {
      signal.throwIfAborted();
      await allFinished(batch.filter(isNew).map(({ key }) => this.add(key)));
      if (Date.now() - savedAt < SAVE_MS) continue;
      await objects.write(STATE, { ...state, pass: { began, after: batch.at(-1)?.name } });
      savedAt = Date.now();
    }
    await objects.write(STATE, { completeUntil: began });
    this.completeUntil = began;
  }

  private async add(key: string): Promise<void> {
    const { objects, log } = this.parts;
    const object = await objects.read<TagObject>(key).catch((error: unknown) => {
      if (isOutage(error)) throw error;
      log.warn(`Lists will lack a tag: ${messageOf(error)}`);
    });
    if (object) await new ListIndex(objects).add(object.template);
  }
}
