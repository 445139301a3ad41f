import { digestOf, HOST_ARCHITECTURE } from "../../support/registry.ts";
import type { TarMember } from "../../support/tar.ts";

const hex = (content) => digestOf(content).slice("sha256:".length);

function configOf(layers) {
  const rootfs = { type: "layers", diff_ids: layers.map(digestOf) };
  return JSON.stringify({ os: "linux", architecture: HOST_ARCHITECTURE, config: { Env: ["FROM=archive"] }, rootfs });
}

/** As `docker save` wrote before version 25, where a repeated layer is a link. The first member is a layer. */
export function savedMembers(layers, { pack = (layer) => layer, copies = 1 } = {}): TarMember[] {
  const config = configOf(layers);
  const Layers = layers.map((_, position) => `${position}/layer.tar`);
  const manifest = Array(copies).fill({ Config: `${hex(config)}.json`, RepoTags: ["app:1"], Layers });
  return [
    ...layers.map((layer, position): TarMember => {
      const [path, first] = [Layers[position], layers.indexOf(layer)];
      return first < position
        ? { path, type: "symlink", target: `../${Layers[first]}` }
        : { path, content: pack(layer) };
    }),
    { path: `${hex(config)}.json`, content: config },
    { path: "manifest.json", content: JSON.stringify(manifest) },
  ];
}

/** An OCI layout with one image under two tags. The first member is a layer. */
export function layoutMembers(layers): TarMember[] {
  const members = [];
  const add = (type, content) => {
    members.push({ path: `./blobs/sha256/${hex(content)}`, content });
    return { mediaType: `application/vnd.oci.image.${type}`, digest: digestOf(content), size: content.length };
  };
  const blobs = layers.map((layer) => add("layer.v1.tar+gzip", Bun.gzipSync(layer)));
  const config = add("config.v1+json", configOf(layers));
  const manifest = add("manifest.v1+json", JSON.stringify({ schemaVersion: 2, config, layers: blobs }));
  const manifests = ["app:1", "app:2"].map((name) => ({
    ...manifest,
    annotations: { "io.containerd.image.name": name },
  }));
  return [...members, { path: "./index.json", content: JSON.stringify({ schemaVersion: 2, manifests }) }];
}
