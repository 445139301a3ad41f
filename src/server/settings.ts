/** Every setting of `aenv serve`. Its key in the TOML file is its name in snake case, and its flag that in kebab case. */
import { isIP } from "node:net";
import { resolve } from "node:path";

export interface Setting<Value> {
  env: string;
  description: string;
  /** As a user would write it. */
  fallback?: string;
  /** Throws what was expected instead. */
  parse(text: string): Value;
}

export interface Address {
  address: string;
  port: number;
}

function oneOf<const Choice extends string>(...choices: Choice[]): (text: string) => Choice {
  return (text) => {
    const choice = choices.find((candidate) => candidate === text.toLowerCase());
    if (!choice) throw new Error(`one of ${choices.join(", ")}`);
    return choice;
  };
}

function integer(min: number, max: number): (text: string) => number {
  return (text) => {
    if (!/^\d+$/.test(text) || Number(text) < min || Number(text) > max)
      throw new Error(`a number from ${min} to ${max}`);
    return Number(text);
  };
}

function listOf<Item>(parse: (text: string) => Item): (text: string) => Item[] {
  return (text) =>
    text
      .split(/[\s,]+/)
      .filter(Boolean)
      .map(parse);
}

function listenAddress(text: string): Address {
  const [, bracketed, plain, port] = /^(?:\[([\da-f:.]+)\]|([\w.-]*)):(\d{1,5})$/i.exec(text) ?? [];
  if (!port || Number(port) > 65535) throw new Error("host:port, such as 127.0.0.1:8000");
  return { address: bracketed ?? (plain || "0.0.0.0"), port: Number(port) };
}

export function resolverAddress(text: string): Address {
  const parsed = isIP(text) ? { address: text, port: 53 } : listenAddress(text);
  if (!isIP(parsed.address)) throw new Error("IP addresses, each with or without a port");
  return parsed;
}

function apiKey(text: string): string {
  if (!/^[\w.~-]{16,256}$/.test(text)) throw new Error('16 to 256 letters, digits, ".", "_", "~" or "-"');
  return text;
}

function size(text: string): number {
  const [, amount, prefix = "", binary] = /^(\d+(?:\.\d+)?) *(?:([kmgt])(i)?)?b?$/i.exec(text) ?? [];
  const bytes = Math.floor(Number(amount) * (binary ? 1024 : 1000) ** " kmgt".indexOf(prefix.toLowerCase() || " "));
  if (!(bytes >= 2 ** 24)) throw new Error("a size of at least 16MiB, such as 512MiB or 100GB");
  return bytes;
}

function storeUrl(text: string): string {
  if (/^s3:\/\/[a-z0-9][a-z0-9.-]+(\/|$)/i.test(text)) return text.replace(/^s3/i, "s3");
  if (/^\w+:\/\//.test(text)) throw new Error("a folder, or s3://bucket/prefix");
  return resolve(text);
}

/** `registry=mirror`, or a mirror alone for Docker Hub. */
function mirror(text: string): { registry: string; mirror: string } {
  const [registry = "", target = ""] = text.includes("=") ? text.split("=") : ["docker.io", text];
  return { registry: hostName(registry), mirror: hostName(target.replace(/^https?:\/\/|\/$/g, "")) };
}

function hostName(text: string): string {
  if (!/^[a-z0-9.-]+(:\d{1,5})?$/i.test(text)) throw new Error("a host name, with or without a port");
  return text.toLowerCase();
}

export const SETTINGS = {
  homePath: {
    env: "AENV_HOME_PATH",
    description: "The folder for the database, layers and secrets",
    fallback: "/var/lib/aenv",
    parse: (text: string): string => resolve(text),
  },
  apiAddr: { env: "API_ADDR", description: "Where to listen", fallback: "127.0.0.1:8000", parse: listenAddress },
  apiKey: {
    env: "AENV_API_KEY",
    description: "The API key. Without one, a key is generated into secrets/api-key in the home",
    parse: apiKey,
  },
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
  kernel: {
    env: "AENV_KERNEL",
    description: "An uncompressed guest kernel, with virtio-mmio, -blk and -net built in, to use for new templates",
    parse: (text: string): string => resolve(text),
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
  blockExport: {
    env: "AENV_BLOCK_EXPORT",
    description: "How guests get their disks: auto, ublk or fuse",
    fallback: "auto",
    parse: oneOf("auto", "ublk", "fuse"),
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
  spareVms: {
    env: "AENV_SPARE_VMS",
    description: "How many VMMs wait ready for each of the last four machine sizes that were started",
    fallback: "2",
    parse: integer(0, 1000),
  },
  memoryLimit: {
    env: "AENV_MEMORY_LIMIT",
    description: "The most real memory that sandboxes may hold together. Without one, all but a tenth of the host's",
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
