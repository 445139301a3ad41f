import { type Static, Type } from "@sinclair/typebox";
import { Timestamp } from "./common.ts";

export const Identity = Type.Object({
  key: Type.String({ description: "The name of the API key" }),
  project: Type.Optional(Type.String()),
  role: Type.Union([Type.Literal("server"), Type.Literal("operator"), Type.Literal("project")], {
    description: "The server's own key, another that sees every project, or a project's",
  }),
  expiresAt: Type.Optional(Timestamp),
});
export type Identity = Static<typeof Identity>;

export const Session = Type.Object({
  token: Type.String({ description: "It goes in X-API-Key, in place of the key" }),
  expiresAt: Timestamp,
});

export const SignInCode = Type.Object({
  node: Type.String({ maxLength: 64, description: "The node that made it" }),
  code: Type.String({ maxLength: 128 }),
});
