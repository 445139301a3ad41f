// What the manual's examples take from the internet.
import { readFileSync } from "node:fs";
import { staticBusybox } from "../../install/build/guest.ts";
import { pushDebianImage } from "../support/debian-image.ts";
import { THOROUGH } from "../support/host.ts";
import { pushInterpreterBase } from "../support/prepare-interpreter.ts";
import { digestOf, frontOf, HOST_ARCHITECTURE, pushImage, startRegistry } from "../support/registry.ts";
import { tarOf } from "../support/tar.ts";

const INDEX = "application/vnd.oci.image.index.v1+json";
const accept = "application/vnd.oci.image.manifest.v1+json";
const REGISTRIES = ["docker.io", "ghcr.io", "registry.example.com"];

const SMALL = tarOf([
  { path: "bin/busybox", mode: 0o755, content: readFileSync(staticBusybox()) },
  { path: "bin/sh", type: "symlink", target: "busybox" },
  { path: "train/sample", content: "a sample\n" },
]);

/** There is no package index, so this only checks that the file of requirements is there. */
const PIP = tarOf([
  { path: "usr/local/bin/pip", mode: 0o755, content: '#!/bin/sh\nfor last; do :; done\ncat "$last"\n' },
]);

/** What `docker save` would write for a small image. */
export function savedImage() {
  const rootfs = { type: "layers", diff_ids: [digestOf(SMALL)] };
  return tarOf([
    { path: "layer.tar", content: SMALL },
    { path: "config.json", content: JSON.stringify({ os: "linux", architecture: HOST_ARCHITECTURE, rootfs }) },
    { path: "manifest.json", content: JSON.stringify([{ Config: "config.json", Layers: ["layer.tar"] }]) },
  ]);
}

/** A mirror that has every image: `python` is Debian with Python, `debian` has IPython, and any other is busybox. */
export async function startMirror() {
  const registry = await startRegistry();
  const get = (path) => fetch(`http://${registry.host}/v2/${path}`, { headers: { accept } });
  await pushDebianImage(registry, "unprivileged");
  const manifest = await (await get("unprivileged/manifests/latest")).json();
  const layers = manifest.layers.map(({ digest }) => readFileSync(registry.blobPath(digest)));
  await pushImage(registry, "python", { layers: [...layers, PIP] });
  await pushImage(registry, "small", { layers: [SMALL] });
  if (THOROUGH) await pushInterpreterBase(registry, "debian");

  const front = frontOf(registry, ({ path }) => {
    const [, name, kind, which] = /^\/v2\/(.+)\/(manifests|blobs|referrers)\/(.+)$/.exec(path) ?? [];
    if (kind === "referrers") return Response.json({ schemaVersion: 2, mediaType: INDEX, manifests: [] });
    const repository = /^library\/(python|debian)$/.exec(name)?.[1] ?? "small";
    return kind && get(`${repository}/${kind}/${which.startsWith("sha256:") ? which : "latest"}`);
  });
  return {
    setting: REGISTRIES.map((each) => `${each}=${front.host}`).join(),
    async stop() {
      await front[Symbol.asyncDispose]();
      await registry.stop();
    },
  };
}
