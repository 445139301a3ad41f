import { type Static, Type } from "@sinclair/typebox";

export const Durability = {
  stored: Type.Boolean({ description: "Whether it is in the store, and so would outlive this host" }),
  storeError: Type.Optional(Type.String({ description: "Why its last upload failed. It is tried again" })),
};

export const Space = Type.Object({
  localBytes: Type.Number({ description: "Not in the store yet, running sandboxes' writes included" }),
  cache: Type.Object({ bytes: Type.Number(), limit: Type.Number(), fetchedBytes: Type.Number() }),
  disks: Type.Object({ export: Type.String(), cachedBytes: Type.Number({ description: "In the host's memory" }) }),
  store: Type.Object({ url: Type.String(), bytes: Type.Number(), deletingBytes: Type.Number() }),
  partial: Type.Optional(Type.Boolean({ description: "The store is too large to measure, and has more than this" })),
  pendingUploads: Type.Integer(),
  storeError: Durability.storeError,
  users: Type.Array(
    Type.Object({
      kind: Type.String(),
      name: Type.String(),
      bytes: Type.Number(),
      ownBytes: Type.Number({ description: "What deleting it would free" }),
    }),
    { description: "The 100 that alone use most" },
  ),
});
export type Space = Static<typeof Space>;

export const SizesQuery = Type.Object({
  names: Type.String({ description: "IDs or names, with commas between them. A volume's is volume.<ID>" }),
});

export const StoredSize = Type.Object({
  name: Type.String(),
  bytes: Type.Number({ description: "Of all its tags" }),
  ownBytes: Type.Number({ description: "What it shares with nothing else that this node holds" }),
});

export const RecoverRequest = Type.Object({
  host: Type.Optional(Type.String({ description: "Only this host's, by its ID or name" })),
  force: Type.Optional(Type.Boolean({ description: "Even from a host that was alive within the last minute" })),
});

export const Recovery = Type.Object({
  sandboxID: Type.String(),
  host: Type.String(),
  hostname: Type.String(),
  outcome: Type.Union([Type.Literal("recovered"), Type.Literal("skipped"), Type.Literal("failed")]),
  detail: Type.Optional(Type.String()),
});
export type Recovery = Static<typeof Recovery>;
