/** `bun run build [--arch ARCH]`: makes dist/aenv, or dist/ARCH/aenv for another architecture than this machine's. */
import { relative } from "node:path";
import { parseArgs } from "node:util";
import { messageOf } from "../../src/base/errors.ts";
import { buildServer } from "./server.ts";
import { NATIVE, targetFor } from "./target.ts";
import { ROOT } from "./tools.ts";

try {
  const { values } = parseArgs({ options: { arch: { type: "string" } } });
  console.log(`Built ${relative(ROOT, await buildServer(targetFor(values.arch ?? NATIVE.arch)))}`);
} catch (error) {
  console.error(`The build failed: ${messageOf(error)}`);
  process.exit(1);
}
