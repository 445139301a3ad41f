import { AenvError } from "../base/errors.ts";
import { Mirror } from "./etcd/mirror.ts";
import { Key } from "./layout.ts";
import type { Connection } from "./parts.ts";
import { byAffinity } from "./placement.ts";

const ROLE = "volumes";
/** Then the ID of a node that gives each volume a home of its own. Held by that node's lease. */
const MODERN = "homes/";

/**
 * A node of 0.1.0 sends all volumes, and the sandboxes that mount any, to the one node that has a role. While such a node
 * is a member, so do the others.
 */
export class VolumeRole {
  readonly mirror: Mirror<{ node: string }>;
  /** Nodes of 0.1.0 that had the role, and may still have writers. */
  private readonly former = new Set<string>();

  constructor(private readonly parts: Pick<Connection, "self" | "etcd" | "membership" | "owners">) {
    this.mirror = new Mirror(parts.etcd, Key.roles);
    this.mirror.on("change", (name, now, before) => {
      if (name === ROLE && before && before.node !== now?.node && this.isOld(before.node)) this.former.add(before.node);
    });
  }

  /** Whether it is a member that knows no homes. The key alone would outlast a downgrade by a lease. */
  isOld(node: string): boolean {
    const member = this.parts.membership.nodes.get(node);
    return member !== undefined && !(member.createOptions && this.mirror.get(MODERN + node));
  }

  get anyOld(): boolean {
    return this.parts.membership.nodes.entries.keys().some((id) => this.isOld(id));
  }

  get isHere(): boolean {
    return this.mirror.get(ROLE)?.node === this.parts.self;
  }

  /** Says that etcd knows all of this node's writers. */
  async announce(): Promise<void> {
    const { etcd, membership, self } = this.parts;
    const [key, value, { held }] = [Key.roles + MODERN + self, { node: self }, membership];
    const revision = await etcd.swap(key, value, [held], held.lease);
    if (revision) this.mirror.learn({ key, value, revision });
  }

  /** The node that must have all volumes, if one must. */
  async holder(): Promise<string | undefined> {
    return this.anyOld ? this.fill() : undefined;
  }

  /** Keeps the role with a node that serves, so that a node of 0.1.0 which joins has no cause to take it. */
  async keepFilled(): Promise<void> {
    const { membership, self } = this.parts;
    const first = byAffinity(membership.ids(), ROLE)[0];
    if (!this.anyOld && first && (first === self || membership.draining)) await this.fill();
  }

  /** Throws while a node of 0.1.0 may have a writer that etcd does not know. `hasArrived` is asked of this node's sandboxes. */
  async checkNoOldWriters(hasArrived: (sandboxId: string) => boolean): Promise<void> {
    const { owners, self } = this.parts;
    const holder = this.anyOld ? (await this.mirror.fetch(ROLE))?.value.node : undefined;
    let old = holder !== self && holder && this.isOld(holder) ? holder : undefined;
    for (const node of this.former) {
      const onItsWay = (id: string): boolean => owners.mirror.get(id)?.from === node && !hasArrived(id);
      const isEmptying = this.parts.membership.nodes.get(node)?.status === "draining" && owners.all.has(node);
      if ((this.isOld(node) && isEmptying) || owners.all.get(self)?.values().some(onItsWay)) old = node;
      else this.former.delete(node);
    }
    if (old)
      throw new AenvError("unavailable", `The node ${old}, of 0.1.0, still has the volumes. Try again, or upgrade it`);
  }

  /** It stays the same until it is lost or drained. */
  private async fill(): Promise<string> {
    const { etcd, membership } = this.parts;
    const serves = (node = ""): boolean => (membership.nodes.get(node)?.status ?? "draining") !== "draining";
    const known = this.mirror.get(ROLE)?.node;
    if (known && serves(known)) return known;
    const seen = await this.mirror.fetch(ROLE);
    if (seen) await membership.nodes.fetch(seen.value.node);
    if (seen && serves(seen.value.node)) return seen.value.node;
    const ready = byAffinity(membership.ids(), ROLE);
    const node = ready.find((id) => !this.isOld(id)) ?? ready[0] ?? seen?.value.node;
    if (!node) throw new AenvError("unavailable", "No node is ready to serve volumes");
    const key = Key.roles + ROLE;
    await etcd.swap(key, { node }, [{ key, revision: seen?.revision ?? 0 }, membership.held]);
    return (await this.mirror.fetch(ROLE))?.value.node ?? node;
  }
}
