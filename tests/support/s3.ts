import { closeSync, mkdtempSync, openSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { createServer, request as forward, type IncomingMessage } from "node:http";
import { tmpdir } from "node:os";
import { basename, join } from "node:path";
import { CreateBucketCommand, PutObjectCommand, S3Client } from "@aws-sdk/client-s3";
import { freePort, requireIsolation } from "./host.ts";
import { findS3Server } from "./prepare-s3.ts";
import { eventually } from "./test-server.ts";

export const BUCKET = "aenv-tests";
export const PREFIX = "some/prefix/";
const [KEY, SECRET] = ["test-key", "test-secret"];
const PROGRAM = findS3Server();

/** Why the S3 tests cannot run, if they cannot. */
export const noS3 = PROGRAM ? undefined : "needs weed or minio on the PATH, or micromamba to install SeaweedFS";

function seaweed(folder, port, address) {
  const identity = { name: "test", credentials: [{ accessKey: KEY, secretKey: SECRET }], actions: ["Admin"] };
  writeFileSync(join(folder, "s3.json"), JSON.stringify({ identities: [identity] }));
  const ports = new Set([port]);
  while (ports.size < 8) ports.add(freePort());
  const names = ["s3", "master", "volume", "filer"].flatMap((part) => [`${part}.port`, `${part}.port.grpc`]);
  const flags = {
    ...Object.fromEntries([...ports].map((number, index) => [names[index], number])),
    dir: folder,
    ip: address,
    "ip.bind": address,
    "master.telemetry": false,
    "master.peers": "none",
    "master.volumeSizeLimitMB": 1024,
    "volume.max": 64,
    "volume.minFreeSpace": 0,
    "filer.localSocket": join(folder, "filer.sock"),
    s3: true,
    "s3.config": join(folder, "s3.json"),
    "s3.domainName": "localhost",
    "s3.localSocket": join(folder, "s3.sock"),
    "s3.port.iceberg": 0,
  };
  return { args: ["server", ...Object.entries(flags).map(([name, value]) => `-${name}=${value}`)], env: {} };
}

function minio(folder, port, address) {
  return {
    args: ["server", join(folder, "data"), "--address", `${address}:${port}`],
    env: {
      MINIO_ROOT_USER: KEY,
      MINIO_ROOT_PASSWORD: SECRET,
      MINIO_DOMAIN: "localhost",
      MINIO_BROWSER: "off",
      MINIO_UPDATE: "off",
    },
  };
}

/** A real S3 server with one empty bucket. `env` is for a TestServer or `openStore`. */
export async function startS3(address = "127.0.0.1") {
  requireIsolation();
  const folder = mkdtempSync(join(tmpdir(), "s3-"));
  const port = freePort();
  const { args, env } = (basename(PROGRAM) === "weed" ? seaweed : minio)(folder, port, address);
  const log = openSync(join(folder, "log"), "w");
  const child = Bun.spawn([PROGRAM, ...args], { cwd: folder, env: { HOME: folder, ...env }, stdout: log, stderr: log });
  closeSync(log);
  const endpoint = `http://${address}:${port}`;
  const credentials = { accessKeyId: KEY, secretAccessKey: SECRET };
  const client = new S3Client({ endpoint, credentials, region: "us-east-1", forcePathStyle: true, maxAttempts: 1 });
  const stop = async () => {
    client.destroy();
    child.kill("SIGKILL");
    await child.exited;
    rmSync(folder, { recursive: true, force: true });
  };
  const writable = async () => {
    if (child.exitCode !== null) throw new Error(`The S3 server ended:\n${readFileSync(join(folder, "log"))}`);
    await client.send(new CreateBucketCommand({ Bucket: BUCKET })).catch(() => undefined);
    return client
      .send(new PutObjectCommand({ Bucket: BUCKET, Key: "ready", Body: "x".repeat(4096) }))
      .catch(() => false);
  };
  await eventually(writable, "the S3 server", 120_000).catch(async (error) => {
    await stop();
    throw error;
  });
  return {
    address,
    port,
    client,
    stop,
    env: {
      AENV_STORE: `s3://${BUCKET}/${PREFIX}`,
      AWS_ENDPOINT_URL: endpoint,
      AWS_REGION: "us-east-1",
      AWS_ACCESS_KEY_ID: KEY,
      AWS_SECRET_ACCESS_KEY: SECRET,
      AWS_EC2_METADATA_DISABLED: "true",
    },
  };
}

function refuse(response, status, code) {
  response.writeHead(status, { "content-type": "application/xml" });
  response.end(`<Error><Code>${code}</Code><Message>Injected by the test</Message></Error>`);
}

/**
 * Stands before `s3`. `requests` logs `{ method, key, query, range, style, bytes }`: the key is the store's, or empty
 * for a listing, and `bytes` were answered. `fault` is given each of those and may return:
 * - "error": a 500, and the server sees nothing;
 * - "stall" or "truncate": the server acts, then half the reply's body is sent, and the rest never or a reset;
 * - "corrupt": one byte of the reply's body is changed.
 * With `only`, it refuses the other addressing style. Each request waits `delayMs`.
 */
export async function faultyProxy(s3, { only = undefined, delayMs = 0 } = {}) {
  const server = createServer(async (incoming, response) => {
    const url = new URL(incoming.url, "http://proxy");
    const style = incoming.headers.host.startsWith(`${BUCKET}.`) ? "virtual" : "path";
    const key = url.pathname.slice((style === "path" ? `/${BUCKET}/` : "/").length + PREFIX.length);
    const { method, headers } = incoming;
    const entry = { method, key, query: url.searchParams, range: headers.range, style, bytes: 0 };
    proxy.requests.push(entry);
    const fault = proxy.fault?.(entry);
    try {
      const sent = Buffer.concat(await Array.fromAsync(incoming));
      if (delayMs) await Bun.sleep(delayMs);
      if (only && style !== only) return refuse(response, 403, "SecondLevelDomainForbidden");
      if (fault === "error") return refuse(response, 500, "InternalError");
      const reply = await new Promise<IncomingMessage>((resolve, reject) =>
        forward({ host: s3.address, port: s3.port, path: incoming.url, method, headers }, resolve)
          .on("error", reject)
          .end(sent),
      );
      const body = Buffer.concat(await Array.fromAsync(reply));
      const half = body.length >> 1;
      if (fault === "corrupt" && body.length > 0) body[half] ^= 0xff;
      const broken = fault === "stall" || fault === "truncate";
      entry.bytes = broken ? half : body.length;
      const { "transfer-encoding": _, ...kept } = reply.headers;
      response.writeHead(reply.statusCode, { "content-length": body.length, ...kept });
      if (!broken) return void response.end(body);
      if (half > 0) await new Promise((resolve) => response.write(body.subarray(0, half), resolve));
      if (fault === "truncate") incoming.socket.destroy();
    } catch {
      incoming.socket.destroy();
    }
  });
  const port = freePort();
  await new Promise<void>((resolve) => server.listen(port, s3.address, resolve));
  const proxy = {
    env: { ...s3.env, AWS_ENDPOINT_URL: `http://${only ? "localhost" : s3.address}:${port}` },
    fault: undefined,
    requests: [],
    async stop() {
      server.closeAllConnections();
      server.close();
    },
  };
  return proxy;
}
