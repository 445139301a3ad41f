#!/usr/bin/env bun
import { VERSION } from "../src/base/version.ts";

const argv: string[] = process.argv.slice(2);

if (argv.length === 1 && ["--version", "-V", "-v"].includes(argv[0] ?? "")) console.log(`aenv ${VERSION}`);
else await (await import("./run.ts")).run(argv);
