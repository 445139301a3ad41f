import { AenvError, type ErrorKind, kindOf, messageOf } from "../base/errors.ts";
import { digestOf, verified } from "./digest.ts";
import type { Image, ImageLayer } from "./image.ts";
import { checkLayerType, choosePlatform, parseConfig, parseManifest } from "./manifest.ts";
import { canonicalRegistry, formatReference, parseReference, type Reference } from "./reference.ts";
import type { Password } from "./registry/credentials.ts";
import { PATIENCE, type Patience, readAll } from "./registry/http.ts";
import { Repository } from "./registry/repository.ts";

export interface ResolveOptions {
  /** Where to look for a short name, in order. */
  searchRegistries: string[];
  /** Used in place of what Docker's config.json holds. */
  credentials?: Password;
  signal?: AbortSignal;
  patience?: Patience;
}

const MAX_CONFIG_BYTES: number = 8 * 2 ** 20;
const MAX_INDEX_DEPTH: number = 4;

/** Fetches an image's manifest and config. No layer is downloaded until it is opened. */
export async function resolveImage(reference: string, options: ResolveOptions): Promise<Image> {
  const parsed = parseReference(reference);
  const registries = parsed.registry ? [parsed.registry] : options.searchRegistries;
  if (registries.length === 0) {
    throw new AenvError("invalid", `${reference} names no registry and none is searched; put one in front of the name`);
  }
  const causes: string[] = [];
  const kinds: ErrorKind[] = [];
  for (const registry of registries) {
    try {
      return await resolveIn(canonicalRegistry(registry), parsed, options);
    } catch (error) {
      options.signal?.throwIfAborted();
      const message = messageOf(error);
      causes.push(message.includes(registry) ? message : `${registry}: ${message}`);
      kinds.push(kindOf(error));
    }
  }
  // A registry that answered knows more about the image than one that was down.
  const kind = kinds.find((each) => each !== "unreachable" && each !== "timeout") ?? "unreachable";
  const listed = causes.map((cause, position) => (causes.length > 1 ? `(${position + 1}) ${cause}` : cause));
  throw new AenvError(kind, `cannot pull ${reference}: ${listed.join(". ")}`.replace(/\p{Cc}+/gu, " "));
}

async function resolveIn(registry: string, wanted: Reference, options: ResolveOptions): Promise<Image> {
  const { credentials, signal, patience = PATIENCE } = options;
  const official = registry === "docker.io" && !wanted.repository.includes("/");
  const name = official ? `library/${wanted.repository}` : wanted.repository;
  const tag = wanted.tag ?? (wanted.digest ? undefined : "latest");
  const repository = new Repository(registry, name, patience, credentials);

  let bytes = await repository.manifest(wanted.digest ?? wanted.tag ?? "latest", signal);
  let manifest = parseManifest(bytes);
  for (let depth = 0; "manifests" in manifest; depth++) {
    if (depth === MAX_INDEX_DEPTH)
      throw new AenvError("invalid", "its indexes nest too deeply; name a manifest's digest");
    bytes = await repository.manifest(choosePlatform(manifest).digest, signal);
    manifest = parseManifest(bytes);
  }

  const layers = (manifest.layers ?? []).map((layer): ImageLayer => {
    checkLayerType(layer);
    const { digest, size, mediaType } = layer;
    return { digest, size, mediaType, open: (reading) => repository.blob(layer, reading) };
  });
  const configBlob = verified(repository.blob(manifest.config, signal), manifest.config);
  return {
    reference: formatReference({ registry, repository: name, tag, digest: wanted.digest }),
    digest: digestOf(bytes),
    config: parseConfig(await readAll(configBlob, MAX_CONFIG_BYTES, "the config")),
    layers,
  };
}
