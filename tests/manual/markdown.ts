import { readFileSync } from "node:fs";
import { join } from "node:path";
import { ROOT } from "../../install/build/tools.ts";

const FENCED = /^( *)(```+)(.*)\n([\s\S]*?)^ *\2$/gm;

/** Every page of the manual, as a path from the top of the checkout. */
export const PAGES = ["*.md", "docs/**/*.md"].flatMap((pattern) => [...new Bun.Glob(pattern).scanSync(ROOT)]).sort();

const read = (page) => readFileSync(join(ROOT, page), "utf8");

/** A page's fenced blocks. A block's `name` is its title, or else its first line. */
export function blocksOf(page) {
  return [...read(page).matchAll(FENCED)].map(([, indent, , info, body]) => {
    const code = body.replaceAll(new RegExp(`^${indent}`, "gm"), "");
    const title = /title="([^"]*)"/.exec(info)?.[1];
    return { language: info.split(" ")[0].toLowerCase(), title, name: title ?? code.split("\n")[0], code };
  });
}

/** The targets of a page's links and images. */
export function linksOf(page) {
  const prose = read(page)
    .replaceAll(FENCED, "")
    .replaceAll(/`[^`\n]*`/g, "");
  return [...prose.matchAll(/\]\(([^)\s]+)[^)]*\)|^\[[^\]]+\]: +(\S+)/gm)].map(([, inline, named]) => inline ?? named);
}

/** The anchors that GitHub gives to a page's headings. */
export function anchorsOf(page) {
  const seen = new Map();
  return [
    ...read(page)
      .replaceAll(FENCED, "")
      .matchAll(/^#+ +(.*)/gm),
  ].map(([, heading]) => {
    const text = heading
      .replaceAll(/\]\([^)]*\)/g, "")
      .trim()
      .toLowerCase();
    const anchor = text.replaceAll(/[^\p{L}\p{N} _-]/gu, "").replaceAll(" ", "-");
    const before = seen.get(anchor) ?? 0;
    seen.set(anchor, before + 1);
    return before ? `${anchor}-${before}` : anchor;
  });
}
