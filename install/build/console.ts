/** Bundles the web console into the assets. */
import { mkdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { basename, join } from "node:path";
import { assetOf, type Target } from "./target.ts";
import { ROOT } from "./tools.ts";

const SOURCE: string = join(ROOT, "src/console");

/** Lists the source files that went into the console. */
export function consoleMetafileOf({ cache }: Target): string {
  return join(cache, "console.meta.json");
}

export async function buildConsole(target: Target): Promise<void> {
  const { outputs, metafile } = await Bun.build({
    entrypoints: [join(SOURCE, "main.tsx"), join(SOURCE, "styles/index.css")],
    target: "browser",
    define: { "process.env.NODE_ENV": '"production"' },
    naming: { entry: "[name]-[hash].[ext]", chunk: "part-[hash].[ext]" },
    minify: true,
    splitting: true,
    metafile: true,
  });
  const folder = assetOf(target, "console");
  rmSync(folder, { recursive: true, force: true });
  mkdirSync(folder, { recursive: true });
  for (const output of outputs)
    writeFileSync(join(folder, `${basename(output.path)}.gz`), Bun.gzipSync(await output.arrayBuffer(), { level: 9 }));
  const named = (pattern: RegExp): string =>
    outputs.map(({ path }) => basename(path)).find((name) => pattern.test(name)) ?? "";
  const page = readFileSync(join(SOURCE, "index.html"), "utf8")
    .replace("main.js", named(/^main-.*\.js$/))
    .replace("index.css", named(/^index-.*\.css$/));
  writeFileSync(join(folder, "index.html"), page);
  writeFileSync(consoleMetafileOf(target), JSON.stringify(metafile));
}
