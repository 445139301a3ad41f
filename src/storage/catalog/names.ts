import { AenvError } from "../../base/errors.ts";
import { qualify } from "../../db/project.ts";

export const DEFAULT_TAG = "default";
const MAX_NAME = 255;
const MAX_TAG = 128;

export interface TaggedName {
  name: string;
  /** Undefined unless one was written. */
  tag?: string;
}

function quote(text: string): string {
  return JSON.stringify(text.length > 80 ? `${text.slice(0, 80)}…` : text);
}

/** Splits `[team/]name[:tag]` in any letter case. The key decides the project, so a team is ignored. */
export function splitName(text: string): TaggedName {
  const [, name = "", tag] = /^(?:[\w-]+\/)?([^:]*)(?::(.*))?$/s.exec(text.trim().toLowerCase()) ?? [];
  return { name, tag };
}

/** Whether a template may have this as its ID or its qualified name. */
export function isCatalogName(name: string): boolean {
  return /^([a-z0-9-]{1,64}~|volume\.)?[a-z0-9_-]{1,255}$/.test(name);
}

/** What a caller of this project may mean by a reference, the likeliest first. */
export function meanings(reference: string, project: string | undefined): string[] {
  const { name, tag } = splitName(reference);
  return project ? [qualify(project, tag === undefined ? name : `${name}:${tag}`), reference] : [reference];
}

export function checkTag(text: string): string {
  const tag = text.trim().toLowerCase();
  if (/^[a-z0-9_.-]+$/.test(tag) && tag.length <= MAX_TAG) return tag;
  throw new AenvError("invalid", `The tag ${quote(text)} must be 1 to ${MAX_TAG} letters, digits, "_", "." or "-"`);
}

/** As `splitName`, for a name that is about to be given. */
export function checkName(text: string): TaggedName {
  const { name, tag } = splitName(text);
  if (/^[a-z0-9_-]+$/.test(name) && name.length <= MAX_NAME) {
    return { name, tag: tag === undefined ? undefined : checkTag(tag) };
  }
  throw new AenvError("invalid", `The name ${quote(text)} must be 1 to ${MAX_NAME} letters, digits, "_" or "-"`);
}
