import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { need } from "../../install/build/tools.ts";

export interface Credentials {
  username: string;
  password: string;
}

export interface TestRegistry extends AsyncDisposable {
  /** `127.0.0.1:<port>` */
  host: string;
  credentials?: Credentials;
  /** The file that holds a blob, for a test that damages it. */
  blobPath(digest: string): string;
  stop(): Promise<void>;
}

export interface TestImage {
  /** Tar archives. They are pushed as they are, so compress them first if the test needs that. */
  layers: Uint8Array[];
  /** As in an OCI config: Env, User, WorkingDir, Entrypoint, Cmd. */
  config?: Record<string, unknown>;
  architecture?: string;
  layerMediaType?: string;
  /** The annotations of the layer with this digest, at this position. */
  annotate?(digest: string, position: number): Record<string, string>;
}

export const HOST_ARCHITECTURE = process.arch === "x64" ? "amd64" : process.arch;
const MANIFEST = "application/vnd.oci.image.manifest.v1+json";

/** Starts a real, empty registry on a free loopback port. With `credentials`, it demands basic auth, and with `token`, tokens. */
export async function startRegistry({ credentials = undefined, token = undefined } = {}): Promise<TestRegistry> {
  const program = need("docker-registry", "docker-registry");
  const folder = mkdtempSync(join(tmpdir(), "aenv-registry-"));
  const [configPath, passwords, log] = ["config.yml", "htpasswd", "log"].map((name) => join(folder, name));
  if (credentials) {
    const hash = Bun.password.hashSync(credentials.password, { algorithm: "bcrypt", cost: 4 });
    writeFileSync(passwords, `${credentials.username}:${hash}\n`);
  }
  const config = {
    version: "0.1",
    log: { level: "info", accesslog: { disabled: true } },
    storage: { filesystem: { rootdirectory: folder } },
    http: { addr: "127.0.0.1:0", secret: "test" },
    auth: credentials ? { htpasswd: { realm: "test", path: passwords } } : token && { token },
  };
  writeFileSync(configPath, JSON.stringify(config));
  writeFileSync(log, "");
  const child = Bun.spawn([program, "serve", configPath], { stdout: "ignore", stderr: Bun.file(log) });
  const stop = async () => {
    child.kill("SIGKILL");
    await child.exited;
    rmSync(folder, { recursive: true, force: true });
  };
  const blobPath = (digest: string) =>
    join(folder, "docker/registry/v2/blobs/sha256", digest.slice(7, 9), digest.slice(7), "data");

  for (const deadline = Date.now() + 20_000; ; await Bun.sleep(20)) {
    const output = readFileSync(log, "utf8");
    const host = /listening on (127\.0\.0\.1:\d+)/.exec(output)?.[1];
    if (host) return { host, credentials, blobPath, stop, [Symbol.asyncDispose]: stop };
    if (child.exitCode !== null || Date.now() > deadline) {
      await stop();
      throw new Error(`docker-registry did not start:\n${output}`);
    }
  }
}

/** Pushes an image as `name` (`repository[:tag]`) and returns its full reference. */
export async function pushImage(registry: TestRegistry, name: string, image: TestImage): Promise<string> {
  const [repository, tag = "latest"] = name.split(":");
  await pushManifest(registry, repository, tag, await manifestOf(registry, repository, image));
  return `${registry.host}/${repository}:${tag}`;
}

/** Pushes an index with one image for each architecture, and returns its full reference. */
export async function pushIndex(registry: TestRegistry, name: string, images: TestImage[]): Promise<string> {
  const [repository, tag = "latest"] = name.split(":");
  const manifests = [];
  for (const [position, image] of images.entries()) {
    const manifest = await manifestOf(registry, repository, image);
    const descriptor = await pushManifest(registry, repository, `${tag}-${position}`, manifest);
    manifests.push({ ...descriptor, platform: { os: "linux", architecture: image.architecture ?? HOST_ARCHITECTURE } });
  }
  const index = { schemaVersion: 2, mediaType: "application/vnd.oci.image.index.v1+json", manifests };
  await pushManifest(registry, repository, tag, index);
  return `${registry.host}/${repository}:${tag}`;
}

/** Pushes the one image of a folder in OCI layout, byte for byte, and returns its full reference. */
export async function pushLayout(registry: TestRegistry, name: string, folder: string): Promise<string> {
  const [repository, tag = "latest"] = name.split(":");
  const blob = ({ digest }) => readFileSync(join(folder, "blobs", digest.replace(":", "/")));
  const bytes = blob(JSON.parse(readFileSync(join(folder, "index.json"), "utf8")).manifests[0]);
  const { mediaType, config, layers } = JSON.parse(bytes.toString());
  for (const each of [config, ...layers]) await pushBlob(registry, repository, each.mediaType, blob(each));
  await call(registry, "PUT", `/v2/${repository}/manifests/${tag}`, bytes, mediaType);
  return `${registry.host}/${repository}:${tag}`;
}

/** Attaches `image` to the image `name`, as clients do where a registry has no referrers API. Returns the index. */
export async function pushReferrer(registry: TestRegistry, name: string, artifactType: string, image: TestImage) {
  const [repository, tag = "latest"] = name.split(":");
  const original = await (await call(registry, "GET", `/v2/${repository}/manifests/${tag}`)).bytes();
  const subject = { mediaType: MANIFEST, digest: digestOf(original), size: original.length };
  const manifest = { ...(await manifestOf(registry, repository, image)), artifactType, subject };
  const manifests = [{ ...(await pushManifest(registry, repository, `${tag}-attached`, manifest)), artifactType }];
  const index = { schemaVersion: 2, mediaType: "application/vnd.oci.image.index.v1+json", manifests };
  await pushManifest(registry, repository, subject.digest.replace(":", "-"), index);
  return index;
}

/** Stands before a registry and logs `requests`. What `intercept` does not answer is passed on. */
export function frontOf(registry: TestRegistry, intercept = (_request): unknown => undefined) {
  const requests = [];
  const server = Bun.serve({
    hostname: "127.0.0.1",
    port: 0,
    async fetch(request) {
      const { headers } = request;
      const path = new URL(request.url).pathname;
      const entry = { path, range: headers.get("range"), authorization: headers.get("authorization") };
      requests.push(entry);
      return ((await intercept(entry)) as Response) ?? fetch(`http://${registry.host}${path}`, { headers });
    },
  });
  return { host: `127.0.0.1:${server.port}`, requests, [Symbol.asyncDispose]: () => server.stop(true) };
}

export function digestOf(bytes: Uint8Array | string): string {
  return `sha256:${Bun.SHA256.hash(bytes, "hex")}`;
}

async function manifestOf(registry: TestRegistry, repository: string, image: TestImage) {
  const layers = [];
  const diffIds = [];
  for (const bytes of image.layers) {
    const suffix = bytes[0] === 0x1f ? "+gzip" : bytes[0] === 0x28 ? "+zstd" : "";
    const mediaType = image.layerMediaType ?? `application/vnd.oci.image.layer.v1.tar${suffix}`;
    const annotations = image.annotate?.(digestOf(bytes), layers.length);
    layers.push({ ...(await pushBlob(registry, repository, mediaType, bytes)), annotations });
    diffIds.push(digestOf(suffix ? (suffix === "+gzip" ? Bun.gunzipSync : Bun.zstdDecompressSync)(bytes) : bytes));
  }
  const document = JSON.stringify({
    os: "linux",
    architecture: image.architecture ?? HOST_ARCHITECTURE,
    config: image.config ?? {},
    rootfs: { type: "layers", diff_ids: diffIds },
  });
  const config = await pushBlob(
    registry,
    repository,
    "application/vnd.oci.image.config.v1+json",
    Buffer.from(document),
  );
  return { schemaVersion: 2, mediaType: MANIFEST, config, layers };
}

async function pushBlob(registry: TestRegistry, repository: string, mediaType: string, bytes: Uint8Array) {
  const digest = digestOf(bytes);
  const upload = await call(registry, "POST", `/v2/${repository}/blobs/uploads/`);
  await call(registry, "PUT", `${upload.headers.get("location")}&digest=${digest}`, bytes);
  return { mediaType, digest, size: bytes.length };
}

async function pushManifest(registry: TestRegistry, repository: string, tag: string, manifest: { mediaType: string }) {
  const bytes = Buffer.from(JSON.stringify(manifest));
  await call(registry, "PUT", `/v2/${repository}/manifests/${tag}`, bytes, manifest.mediaType);
  return { mediaType: manifest.mediaType, digest: digestOf(bytes), size: bytes.length };
}

async function call(registry: TestRegistry, method: string, path: string, body?: Uint8Array, type?: string) {
  const headers = new Headers({ "content-type": type ?? "application/octet-stream", accept: MANIFEST });
  const { credentials } = registry;
  if (credentials) headers.set("authorization", `Basic ${btoa(`${credentials.username}:${credentials.password}`)}`);
  const response = await fetch(new URL(path, `http://${registry.host}`), { method, headers, body });
  if (!response.ok) throw new Error(`${method} ${path}: ${response.status} ${await response.text()}`);
  return response;
}
