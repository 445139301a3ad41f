import { type Static, Type } from "@sinclair/typebox";

/** The version of E2B's envd whose features aenv serves. The SDKs switch features on by it. */
export const ENVD_VERSION = "0.6.4";
export const ENVD_PORT = 49983;
/** On the answer to `GET /health`: the server's own version. */
export const VERSION_HEADER = "x-aenv-version";
/** On a page of a list, unless it is the last: the `nextToken` of the next one. */
export const NEXT_TOKEN_HEADER = "x-next-token";

export const ApiError = Type.Object({ code: Type.Integer(), message: Type.String() });
export type ApiError = Static<typeof ApiError>;

export const Timestamp = Type.String({ description: "RFC 3339" });
export const Seconds = Type.Integer({ minimum: 0, maximum: 2 ** 31 - 1, description: "Seconds" });
export const StringMap = Type.Record(Type.String({ pattern: "^[\\s\\S]*$" }), Type.String(), { maxProperties: 1024 });

export const CpuCount = Type.Integer({ minimum: 1, maximum: 32 });
export const MemoryMB = Type.Integer({ minimum: 128, maximum: 1 << 20 });
export const DiskSizeMB = Type.Integer({ minimum: 64, maximum: 2 << 20 });
export const Size = { cpuCount: Type.Integer(), memoryMB: Type.Integer(), diskSizeMB: Type.Integer() };

export const PageQuery = {
  limit: Type.Optional(Type.Integer({ minimum: 1, maximum: 100 })),
  nextToken: Type.Optional(Type.String()),
};
