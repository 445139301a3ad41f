/**
 * The order of lists, in the store. An entry is only a key that names a template, newest first. The tags are the truth,
 * so an entry that is out of date costs a look, and is then removed.
 */

import { allFinished } from "../../base/async.ts";
import type { TemplateRow } from "../catalog/templates.ts";
import { type Objects, Prefix, parseTimePath, type TagObject, tagsPrefix, timePath } from "./objects.ts";

const END_OF_TIME = 9_999_999_999_999;

/** The lists that a template can be in. */
export const Scope = {
  all: "all",
  public: "public",
  project: (name: string): string => `project.${name}`,
  sandbox: (id: string): string => `sandbox.${id}`,
} as const;

export interface IndexEntry {
  key: string;
  createdAt: number;
  templateId: string;
}

export function indexKeysOf({ id, kind, project, sandboxId, public: isPublic, createdAt }: TemplateRow): string[] {
  if (kind === "variant") return [];
  const scopes = [
    Scope.all,
    project ? Scope.project(project) : isPublic && Scope.public,
    sandboxId && Scope.sandbox(sandboxId),
  ];
  const entry = `${timePath(END_OF_TIME - createdAt)}.${id}`;
  return scopes.filter(Boolean).map((scope) => `${Prefix.index}${kind}/${scope}/${entry}`);
}

export class ListIndex {
  constructor(private readonly objects: Objects) {}

  /** After the tag's own write, which `remove` relies on. */
  async add(template: TemplateRow): Promise<void> {
    await allFinished(indexKeysOf(template).map((key) => this.objects.write(key, {})));
  }

  /** Whatever the template turns out to be afterwards gets its entries, since another host may be writing it. */
  async remove(templateId: string, keys: string[]): Promise<void> {
    await allFinished(keys.map((key) => this.objects.delete(key)));
    for await (const { key } of this.objects.list(tagsPrefix(templateId))) {
      const object = await this.objects.read<TagObject>(key);
      if (object) return this.add(object.template);
    }
  }

  /** Newest first, from those that were made at `from`. */
  async *entries(kind: TemplateRow["kind"], scope: string, from?: number): AsyncGenerator<IndexEntry> {
    const after = from === undefined ? undefined : timePath(END_OF_TIME - from);
    for await (const { key, name } of this.objects.list(`${Prefix.index}${kind}/${scope}/`, after)) {
      const { ms, subject } = parseTimePath(name);
      yield { key, createdAt: END_OF_TIME - ms, templateId: subject };
    }
  }
}
