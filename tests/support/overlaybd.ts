import { existsSync } from "node:fs";
import { join } from "node:path";

const folder = process.env.AENV_TEST_OVERLAYBD || join(import.meta.dir, "../../..", "shared/data/overlaybd-hello");

/** Docker's hello-world as overlaybd's own converter wrote it, in OCI layout, where this machine has it. */
export const overlaybdSample: string | undefined = existsSync(join(folder, "index.json")) ? folder : undefined;
