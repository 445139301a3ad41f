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
