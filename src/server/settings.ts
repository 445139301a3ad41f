/** Every setting of `aenv serve`. Its key in the TOML file is its name in snake case, and its flag that in kebab case. */
import { resolve } from "node:path";
import { parseClosedRange, parseOpening } from "../vm/network/openings.ts";
import {
  apiKey,
  baseUrl,
  hostName,
  integer,
  listenAddress,
  listOf,
  mirror,
  oneOf,
  origin,
  resolverAddress,
  size,
  storeUrl,
} from "./values.ts";

export interface Setting<Value> {
  env: string;
  description: string;
  /** As a user would write it. */
  fallback?: string;
  /** Throws what was expected instead. */
  parse(text: string): Value;
}

function path(text: string): string {
  return resolve(text);
}

export const SETTINGS = {
  homePath: {
    env: "AENV_HOME_PATH",
    description: "The folder for the database, layers and secrets",
    fallback: "/var/lib/aenv",
    parse: path,
  },
  apiAddr: { env: "API_ADDR", description: "Where to listen", fallback: "127.0.0.1:8000", parse: listenAddress },
  apiKey: {
    env: "AENV_API_KEY",
    description: "The API key. Without one, a key is generated into secrets/api-key in the home",
    parse: apiKey,
  },
  tlsCert: { env: "AENV_TLS_CERT", description: "A PEM file of the certificate chain, to serve HTTPS", parse: path },
  tlsKey: { env: "AENV_TLS_KEY", description: "A PEM file of the certificate's private key", parse: path },
  domain: {
    env: "AENV_DOMAIN",
    description: "Sandboxes' ports are <port>-<id>.<this>. Without one, localhost and the server's port",
    parse: hostName,
  },
  vmm: {
    env: "AENV_VMM",
    description: "auto, firecracker or qemu",
    fallback: "auto",
    parse: oneOf("auto", "firecracker", "qemu"),
  },
  firecrackerBin: {
    env: "AENV_FIRECRACKER_BIN",
    description: "The Firecracker program",
    fallback: "firecracker",
    parse: String,
  },
  jailerBin: {
    env: "AENV_JAILER_BIN",
    description:
      "Firecracker's jailer, or none for the jail that QEMU gets. Without one, the jailer beside the Firecracker program",
    parse: String,
  },
  cpuTemplate: {
    env: "AENV_CPU_TEMPLATE",
    description: "The CPU template that Firecracker boots guests with: the name of one of its own, or a JSON file",
    parse: String,
  },
  vmmFirstUid: {
    env: "AENV_VMM_FIRST_UID",
    description: "Each VMM runs under a user ID of its own, of the 65,536 from this one",
    fallback: "1900000000",
    parse: integer(1000, 2_147_000_000),
  },
  kernel: {
    env: "AENV_KERNEL",
    description:
      "An uncompressed guest kernel, with virtio-mmio, -blk and -net built in, to use for new templates. PVM needs one",
    parse: path,
  },
  sdkInit: {
    env: "AENV_SDK_INIT",
    description: "on or off: a template that an E2B SDK builds from an image with systemd boots with it, as on E2B",
    fallback: "on",
    parse: oneOf("on", "off"),
  },
  store: {
    env: "AENV_STORE",
    description:
      "Where templates, snapshots and paused sandboxes are kept: a folder or s3://bucket/prefix. Without one, store in the home",
    parse: storeUrl,
  },
  cacheSize: {
    env: "AENV_CACHE_SIZE",
    description: "How much of what is in the store or a registry is also kept on the local disk",
    fallback: "50GiB",
    parse: size,
  },
  storeGrace: {
    env: "AENV_STORE_GRACE",
    description: "Seconds that an unused layer stays in the store. Every host of one store needs the same value",
    fallback: "300",
    parse: integer(1, 604_800),
  },
  driveRetention: {
    env: "AENV_DRIVE_RETENTION",
    description:
      "Seconds that a drive's converted image is kept after it was last attached. Every host of one store needs the same value",
    fallback: "604800",
    parse: integer(1, 2 ** 31 - 1),
  },
  blockExport: {
    env: "AENV_BLOCK_EXPORT",
    description: "How guests get their disks: auto, ublk or fuse",
    fallback: "auto",
    parse: oneOf("auto", "ublk", "fuse"),
  },
  storageWorkers: {
    env: "AENV_STORAGE_WORKERS",
    description: "How many threads serve guests' disks and memory. Without one, a quarter of the CPUs, from 2 to 16",
    parse: integer(1, 64),
  },
  registryMirrors: {
    env: "AENV_REGISTRY_MIRRORS",
    description: "Mirrors to try before a registry, each as registry=mirror",
    parse: listOf(mirror),
  },
  imageMetadataKey: {
    env: "AENV_IMAGE_METADATA_KEY",
    description: "A create whose metadata has this key starts from the image that it names",
    fallback: "aenv.image",
    parse: String,
  },
  dockerImage: {
    env: "AENV_DOCKER_IMAGE",
    description: "The image that supplies Docker and Compose to a stack",
    fallback: "docker.io/library/docker:28-dind",
    parse: String,
  },
  searchRegistries: {
    env: "AENV_SEARCH_REGISTRIES",
    description: "The registries to try, in turn, for an image that names none",
    fallback: "docker.io,ghcr.io",
    parse: listOf(hostName),
  },
  dnsServers: {
    env: "AENV_DNS_SERVERS",
    description: "The resolvers that answer guests. Without any, the host's",
    parse: listOf(resolverAddress),
  },
  egressAllow: {
    env: "AENV_EGRESS_ALLOW",
    description: "Private ranges, and address:port pairs of this host or any other, that guests may reach",
    parse: listOf(parseOpening),
  },
  egressDeny: {
    env: "AENV_EGRESS_DENY",
    description: "Public ranges that guests may not reach, such as those of your own network",
    parse: listOf(parseClosedRange),
  },
  spareVms: {
    env: "AENV_SPARE_VMS",
    description: "How many VMMs wait ready for each of the last four machine sizes that were started",
    fallback: "2",
    parse: integer(0, 1000),
  },
  warmPause: {
    env: "AENV_WARM_PAUSE",
    description: "Seconds that a paused sandbox's stopped VMM is kept, so that it resumes at once; 0 for none",
    fallback: "90",
    parse: integer(0, 86_400),
  },
  pageMerging: {
    env: "AENV_PAGE_MERGING",
    description:
      "on or off: the kernel merges guests' identical pages (KSM), which lets a guest guess at another's memory",
    fallback: "off",
    parse: oneOf("on", "off"),
  },
  memoryLimit: {
    env: "AENV_MEMORY_LIMIT",
    description: "The most real memory that sandboxes may hold together. Without one, all but a tenth of the host's",
    parse: size,
  },
  captureBudget: {
    env: "AENV_CAPTURE_BUDGET",
    description: "The most memory that captures may take together. Without one, a thirty-second of the host's",
    parse: size,
  },
  queueTimeout: {
    env: "AENV_QUEUE_TIMEOUT",
    description: "Seconds that a start may wait for memory or a CPU before it gets a 429",
    fallback: "40",
    parse: integer(1, 3600),
  },
  idleTimeout: {
    env: "AENV_IDLE_TIMEOUT",
    description:
      "Seconds after which a quiet sandbox is paused until traffic wakes it, unless it sets its own; 0 for never",
    fallback: "0",
    parse: integer(0, 2 ** 31),
  },
  buildConcurrency: {
    env: "AENV_BUILD_CONCURRENCY",
    description: "How many templates are built at once. The rest queue",
    fallback: "4",
    parse: integer(1, 256),
  },
  onStop: {
    env: "AENV_ON_STOP",
    description:
      "What a stop does to running sandboxes: leave, pause until the next start, or auto for pause at a systemd shutdown",
    fallback: "auto",
    parse: oneOf("auto", "leave", "pause"),
  },
  checkpointInterval: {
    env: "AENV_CHECKPOINT_INTERVAL",
    description: "Seconds between the captures of each running sandbox that go to the store; 0 for none",
    fallback: "0",
    parse: integer(0, 2 ** 31),
  },
  historyRetention: {
    env: "AENV_HISTORY_RETENTION",
    description: "Seconds that a sandbox's history outlives it; 0 to keep no history at all",
    fallback: "604800",
    parse: integer(0, 2 ** 31),
  },
  historySize: {
    env: "AENV_HISTORY_SIZE",
    description: "The most that this host's histories may take together. Beyond it, the oldest entries go",
    fallback: "4GiB",
    parse: size,
  },
  rateLimit: {
    env: "AENV_RATE_LIMIT",
    description: "Requests a second of each project or key, and for each sandbox's commands and files; 0 for no limit",
    fallback: "5000",
    parse: integer(0, 1_000_000),
  },
  requestTimeout: {
    env: "AENV_REQUEST_TIMEOUT",
    description:
      "Seconds that a client has to send a request's headers, and again for its JSON. An upload may stall ten times as long",
    fallback: "60",
    parse: integer(1, 86_400),
  },
  customExtensionUrl: {
    env: "AENV_CUSTOM_EXTENSION_URL",
    description: "A service whose hooks are called when a sandbox's guest starts and stops",
    parse: baseUrl,
  },
  etcd: {
    env: "AENV_ETCD",
    description: "The URLs of etcd, which make this server a node of a cluster",
    parse: listOf(origin),
  },
  advertiseUrl: { env: "AENV_ADVERTISE_URL", description: "Where the other nodes reach this one", parse: origin },
  nodeLease: {
    env: "AENV_NODE_LEASE",
    description: "Seconds without word from a node after which it counts as lost",
    fallback: "60",
    parse: integer(3, 86_400),
  },
  clusterCa: {
    env: "AENV_CLUSTER_CA",
    description: "A PEM file of the authority that signed the other nodes' certificates",
    parse: path,
  },
  etcdPrefix: {
    env: "AENV_ETCD_PREFIX",
    description: "What all of this cluster's keys start with",
    fallback: "/aenv",
    parse: (text: string): string => text.replace(/\/+$/, ""),
  },
  etcdCa: {
    env: "AENV_ETCD_CA",
    description: "A PEM file of the authority that signed etcd's certificates",
    parse: path,
  },
  etcdCert: {
    env: "AENV_ETCD_CERT",
    description: "A PEM file of this node's client certificate for etcd",
    parse: path,
  },
  etcdKey: { env: "AENV_ETCD_KEY", description: "A PEM file of that certificate's private key", parse: path },
  etcdUser: { env: "AENV_ETCD_USER", description: "The user to log in to etcd as", parse: String },
  etcdPassword: { env: "AENV_ETCD_PASSWORD", description: "That user's password", parse: String },
  logLevel: {
    env: "AENV_LOG_LEVEL",
    description: "debug, info, warn or error",
    fallback: "info",
    parse: oneOf("debug", "info", "warn", "error"),
  },
  logFormat: { env: "AENV_LOG_FORMAT", description: "text or json", fallback: "text", parse: oneOf("text", "json") },
} satisfies Record<string, Setting<unknown>>;

export type SettingName = keyof typeof SETTINGS;

export type Config = {
  [Name in SettingName]: (typeof SETTINGS)[Name] extends { fallback: string }
    ? ReturnType<(typeof SETTINGS)[Name]["parse"]>
    : ReturnType<(typeof SETTINGS)[Name]["parse"]> | undefined;
};

export const DEFAULT_CONFIG_PATH = "/etc/aenv/config.toml";

export function flagOf(name: string): string {
  return name.replace(/[A-Z]/g, (letter) => `-${letter.toLowerCase()}`);
}

export function keyOf(name: string): string {
  return flagOf(name).replaceAll("-", "_");
}
