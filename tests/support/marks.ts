import { Sandbox } from "e2b";
import { run, sdkOf } from "./sandbox.ts";

const IN_MEMORY = "/dev/shm/mark";
const ON_DISK = "/home/user/mark";

/** Resumes the sandbox if need be, and writes to its memory and, past the guest's cache, to its disk. */
export async function mark(server, id, text) {
  const sandbox = await Sandbox.connect(id, sdkOf(server));
  await run(
    sandbox,
    `printf %s ${text} >${IN_MEMORY}; exec dd if=${IN_MEMORY} of=${ON_DISK} bs=4k conv=sync oflag=direct`,
  );
}

/** Resumes it if need be, and gives its mark. Throws if its memory and its disk differ. */
export async function markOf(server, id) {
  const sandbox = await Sandbox.connect(id, sdkOf(server));
  const script = `echo "$(<${IN_MEMORY})"; exec dd if=${ON_DISK} bs=4k iflag=direct`;
  const [memory, disk] = (await run(sandbox, script)).replaceAll("\0", "").split("\n");
  if (memory !== disk) throw new Error(`${id} has "${memory}" in its memory and "${disk}" on its disk`);
  return memory;
}
