import { posix } from "node:path";
import { AenvError } from "../base/errors.ts";

const RESERVED = /^\/($|(proc|sys|dev|run|agentenv|opt\/agentenv)(\/|$))/;

function refuse(field: string, path: string, problem: string): never {
  throw new AenvError("invalid", `${field}: ${JSON.stringify(path.slice(0, 200))} ${problem}`);
}

/** The path's names, joined by single slashes and with none at either end. */
export function checkSubPath(field: string, path: string): string {
  const names = path.trim().split("/");
  if (names.includes("..") || /[\s,:\0]/.test(path.trim())) {
    refuse(field, path, 'must not hold "..", a space, a comma or a colon');
  }
  return names.filter((name) => name && name !== ".").join("/");
}

export function checkMountPath(field: string, path: string): string {
  if (!posix.isAbsolute(path.trim())) refuse(field, path, "must be an absolute path");
  const clean = `/${checkSubPath(field, path)}`;
  if (RESERVED.test(clean)) refuse(field, path, "belongs to the system. Choose a path such as /mnt/data");
  return clean;
}

export function checkUnique(field: string, values: string[]): void {
  const repeated = values.find((value, position) => values.indexOf(value) !== position);
  if (repeated !== undefined) refuse(field, repeated, "is given twice");
}
