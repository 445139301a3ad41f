import { type Static, type TSchema, Type } from "@sinclair/typebox";
import { Value } from "@sinclair/typebox/value";
import { AenvError } from "../base/errors.ts";
import type { ImageConfig } from "./image.ts";
import { DIGEST } from "./reference.ts";

export const MANIFEST_TYPES: string[] = [
  "application/vnd.oci.image.index.v1+json",
  "application/vnd.oci.image.manifest.v1+json",
  "application/vnd.docker.distribution.manifest.list.v2+json",
  "application/vnd.docker.distribution.manifest.v2+json",
];
const TAR_LAYER: RegExp =
  /^application\/vnd\.(oci\.image\.layer\.(nondistributable\.)?v1\.tar(\+gzip|\+zstd)?|docker\.image\.rootfs\.diff\.tar(\.gzip|\.zstd)?)$/;
const OVERLAYBD_ANNOTATION: string = "containerd.io/snapshot/overlaybd/";
const ARCHITECTURE: string = process.arch === "x64" ? "amd64" : process.arch;

/** Go writes an unset list or map as null. */
const maybe = <T extends TSchema>(schema: T) => Type.Optional(Type.Union([schema, Type.Null()]));

const Platform = Type.Object({
  os: maybe(Type.String()),
  architecture: maybe(Type.String()),
  variant: maybe(Type.String()),
});
const Descriptor = Type.Object({
  mediaType: Type.String(),
  digest: Type.String({ pattern: DIGEST.source }),
  size: Type.Integer({ minimum: 0 }),
  annotations: maybe(Type.Record(Type.String(), Type.String())),
  platform: maybe(Platform),
});
const Index = Type.Object({ manifests: Type.Array(Descriptor) });
const Manifest = Type.Object({ config: Descriptor, layers: maybe(Type.Array(Descriptor)) });
const Config = Type.Object({
  ...Platform.properties,
  config: maybe(
    Type.Object({
      Env: maybe(Type.Array(Type.String())),
      User: maybe(Type.String()),
      WorkingDir: maybe(Type.String()),
      Entrypoint: maybe(Type.Array(Type.String())),
      Cmd: maybe(Type.Array(Type.String())),
    }),
  ),
});

type Platform = Static<typeof Platform>;
export type Descriptor = Static<typeof Descriptor>;
export type Index = Static<typeof Index>;
export type Manifest = Static<typeof Manifest>;

export function parseManifest(bytes: Uint8Array): Index | Manifest {
  const document = parseJson(bytes, "manifest");
  if ("fsLayers" in document) {
    throw new AenvError("unsupported", "the manifest is in Docker's retired schema 1; push it again with a newer tool");
  }
  return "manifests" in document ? checked(Index, document, "index") : checked(Manifest, document, "manifest");
}

/** The entry of an index that this host can run. Of several CPU levels it takes the lowest, which runs anywhere. */
export function choosePlatform({ manifests }: Index): Descriptor {
  const level = ({ platform }: Descriptor): string => platform?.variant ?? "";
  const fitting = manifests.filter(({ platform }) => platform && runsHere(platform));
  const chosen = fitting.sort((a, b) => level(a).localeCompare(level(b)))[0] ?? manifests.find((m) => !m.platform);
  if (!chosen) throw wrongPlatform(manifests.flatMap(({ platform }) => platform ?? []));
  return chosen;
}

export function parseConfig(bytes: Uint8Array): ImageConfig {
  const document = checked(Config, parseJson(bytes, "config"), "config");
  if (!runsHere(document)) throw wrongPlatform([document]);
  const { Env, User, WorkingDir, Entrypoint, Cmd } = document.config ?? {};
  const variables = (Env ?? []).flatMap((line): [string, string][] => {
    const equals = line.indexOf("=");
    return equals > 0 ? [[line.slice(0, equals), line.slice(equals + 1)]] : [];
  });
  return {
    env: Object.fromEntries(variables),
    user: User || undefined,
    workdir: WorkingDir || undefined,
    entrypoint: Entrypoint ?? [],
    cmd: Cmd ?? [],
  };
}

/** Refuses, by name, a layer that is not a tar archive of files. */
export function checkLayerType({ mediaType, annotations }: Pick<Descriptor, "mediaType" | "annotations">): void {
  // overlaybd layers often claim to be tar, and only an annotation gives them away.
  const annotated = Object.keys(annotations ?? {}).some((key) => key.startsWith(OVERLAYBD_ANNOTATION));
  if (!annotated && TAR_LAYER.test(mediaType)) return;
  const what = annotated || /overlaybd|zfile/.test(mediaType) ? "overlaybd layers" : "layers";
  throw new AenvError("unsupported", `${what} of type ${mediaType} are not supported; use an image with tar layers`);
}

function runsHere({ os, architecture }: Platform): boolean {
  return (os || "linux") === "linux" && (architecture || ARCHITECTURE) === ARCHITECTURE;
}

function wrongPlatform(platforms: Platform[]): AenvError {
  const names = platforms.filter(({ os }) => os !== "unknown").map(({ os, architecture }) => `${os}/${architecture}`);
  const offered = [...new Set(names)].join(", ") || "no platform";
  return new AenvError("unsupported", `the image is for ${offered}; use one built for linux/${ARCHITECTURE}`);
}

function parseJson(bytes: Uint8Array, what: string): object {
  try {
    return Object(JSON.parse(new TextDecoder().decode(bytes)));
  } catch {
    throw new AenvError("invalid", `the ${what} is not JSON; check that the reference names an image in a registry`);
  }
}

function checked<T extends TSchema>(schema: T, document: unknown, what: string): Static<T> {
  if (Value.Check(schema, document)) return document;
  const flaw = Value.Errors(schema, document).First();
  throw new AenvError("invalid", `the ${what} is malformed at ${flaw?.path} (${flaw?.message}); push the image again`);
}
