import { expect, test } from "bun:test";
import { join } from "node:path";
import lint from "../../biome.imports.jsonc";

const ROOT = join(import.meta.dir, "../..");
const page = await Bun.file(join(ROOT, "docs/architecture.md")).text();
/** The rows of the table under "Code", from the top. */
const rows = [
  ...page
    .split("\n## Code\n")[1]
    .split("\n## ")[0]
    .matchAll(/^\| \d+ \| (.*?) \|/gm),
].map(([, cell]) => [...cell.matchAll(/`(.*?)`/g)].map(([, folder]) => folder));

test("lint bars each folder from exactly those that the architecture draws above and beside it", () => {
  const drawn = rows.slice(1).flatMap((row, index) =>
    row.map((folder) => {
      const barred = rows.slice(0, index + 2).flatMap((each) => each.filter((other) => other !== folder));
      return [`${folder}/**`, barred.map((other) => `**/${other.split("/").at(-1)}/**`)];
    }),
  );
  const enforced = lint.overrides.map(({ includes, linter }) => [
    includes.join(),
    linter.rules.style.noRestrictedImports.options.patterns[0].group,
  ]);
  expect(enforced).toEqual(drawn);
});

test("every source file has its place in that order, and none is excused from it", async () => {
  const files = [...new Bun.Glob("{src,cli,native-ffi}/**/*.{ts,tsx}").scanSync(ROOT)];
  expect(files.filter((file) => !rows.flat().some((folder) => file.startsWith(`${folder}/`)))).toEqual([]);
  for (const file of files)
    expect(await Bun.file(join(ROOT, file)).text(), file).not.toMatch(/biome-ignore.*(RestrictedImports|ImportCycles)/);
});
