/** Lets a node start a template or snapshot that another has only just made. */
import { layersOf } from "../../db/manifest.ts";
import { packTag, type TagObject } from "../../storage/sync/objects.ts";
import type { Unstored } from "../../storage/sync/unstored.ts";
import type { ClusterParts } from "../parts.ts";
import type { LayerSharing } from "./sharing.ts";

export type TagLoanParts = ClusterParts<"snapshots" | "storeSync"> & { sharing: LayerSharing };

interface LentTag {
  object: TagObject;
  unstored: Unstored;
}

/** On its maker. Undefined if the tag has gone. */
export async function lendTag({ node, sharing }: TagLoanParts, key: string): Promise<LentTag | undefined> {
  const tagged = node.storeSync.pusher.tagOf(key);
  if (!tagged || tagged.builtIn) return undefined;
  using snapshot = node.snapshots.hold(tagged.tag.snapshotId);
  const object = packTag(tagged.template, tagged.tag, snapshot);
  return { object, unstored: await sharing.loans.lend(layersOf(snapshot.manifest)) };
}

/** False if it must come through the store instead. */
export async function borrowTag(parts: TagLoanParts, maker: string, key: string): Promise<boolean> {
  const { node, sharing, peers } = parts;
  if (!sharing.sharesWith(maker)) return false;
  const lent = await peers.call<LentTag | undefined>(maker, "lendTag", { key });
  if (!lent) return false;
  using _ = await sharing.loans.borrow(lent.unstored);
  await node.storeSync.puller.borrow(lent.object);
  return true;
}
