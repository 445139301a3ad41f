import { existsSync, readFileSync } from "node:fs";
import { homedir } from "node:os";
import { isAbsolute, join } from "node:path";
import { AenvError, codeOf, explain } from "../../src/base/errors.ts";
import { parseToml } from "../../src/base/toml.ts";

export type Environment = Record<string, string | undefined>;

export interface Credentials {
  /** Without a slash at the end. */
  url: string;
  apiKey?: string;
  /** Where the key came from, for messages: a variable's name or a file's path. */
  keySource?: string;
}

/** Finds the server and its key. A key from a file goes only to the server that the file is about. */
export function resolveCredentials(env: Environment = process.env): Credentials {
  const [givenUrl, givenKey] = [env.AENV_URL?.trim(), env.AENV_API_KEY?.trim()];
  const path = credentialsPath(env);
  const saved = givenUrl && givenKey ? {} : readSaved(path);
  const savedUrl = (): string => (saved.url ? normalizeUrl(saved.url, `url in ${path}`) : defaultUrl(env));
  const url = givenUrl ? normalizeUrl(givenUrl, "AENV_URL") : savedUrl();

  if (givenKey) return { url, apiKey: givenKey, keySource: "AENV_API_KEY" };
  if (saved.apiKey && sameServer(url, savedUrl())) return { url, apiKey: saved.apiKey, keySource: path };
  const apiKey = isLoopback(url) ? readServerKey(env) : undefined;
  return apiKey ? { url, apiKey, keySource: serverKeyPath(env) } : { url };
}

export function credentialsPath(env: Environment = process.env): string {
  const xdg = env.XDG_CONFIG_HOME;
  return join(xdg && isAbsolute(xdg) ? xdg : join(env.HOME || homedir(), ".config"), "aenv", "credentials");
}

/** Where a server on this host keeps the key that it generated. */
export function serverKeyPath(env: Environment = process.env): string {
  return join(env.AENV_HOME_PATH || "/var/lib/aenv", "secrets", "api-key");
}

export function defaultUrl(env: Environment = process.env): string {
  const address = env.API_ADDR?.trim() || "127.0.0.1:8000";
  return normalizeUrl(address.replace(/^(0\.0\.0\.0)?:/, "127.0.0.1:").replace(/^\[::\]:/, "[::1]:"), "API_ADDR");
}

/** Accepts `host:port` too. `source` names the setting in an error. */
export function normalizeUrl(text: string, source: string): string {
  const url = URL.parse(text.includes("://") ? text.trim() : `http://${text.trim()}`);
  if (!url || !["http:", "https:"].includes(url.protocol) || url.username || url.password || url.search || url.hash) {
    throw new AenvError("invalid", `${source} is not a server's URL; write one like http://127.0.0.1:8000`);
  }
  return url.origin + url.pathname.replace(/\/+$/, "");
}

export function isLoopback(url: string): boolean {
  return /^(localhost|127(\.\d+){3}|\[::1\])$/.test(new URL(url).hostname);
}

function sameServer(one: string, other: string): boolean {
  const [a, b] = [new URL(one), new URL(other)];
  return a.origin === b.origin || (isLoopback(one) && isLoopback(other) && a.port === b.port);
}

function readSaved(path: string): { url?: string; apiKey?: string } {
  if (!existsSync(path)) return {};
  let text: string;
  try {
    text = readFileSync(path, "utf8");
  } catch (error) {
    throw explain(`cannot read ${path}`, error);
  }
  const { url, api_key, ...others } = parseToml(text, path);
  const wrong = (why: string): AenvError => new AenvError("invalid", `${path}: ${why}; fix it or run \`aenv auth\``);
  const [unknown] = Object.keys(others);
  if (unknown !== undefined) throw wrong(`the keys are url and api_key, not ${JSON.stringify(unknown)}`);
  const textOf = (key: string, value: unknown): string | undefined => {
    if (value === undefined || typeof value === "string") return value?.trim();
    throw wrong(`${key} must be text in quotes`);
  };
  return { url: textOf("url", url), apiKey: textOf("api_key", api_key) };
}

function readServerKey(env: Environment): string | undefined {
  try {
    return readFileSync(serverKeyPath(env), "utf8").trim();
  } catch (error) {
    if (["ENOENT", "ENOTDIR", "EACCES", "EPERM"].includes(codeOf(error) ?? "")) return undefined;
    throw explain(`cannot read ${serverKeyPath(env)}`, error);
  }
}
