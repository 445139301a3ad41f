/** Trial boots. /dev/kvm can accept a VM and then fail to run it, and an operator's kernel can lack what a guest needs. */
import { chmod, rm, truncate, writeFile } from "node:fs/promises";
import { join } from "node:path";
import type { Child } from "../../native-ffi/shim/child.ts";
import { randomId } from "../base/ids.ts";
import { makeFilesystem } from "../storage/image/mkfs.ts";
import { Agent } from "../vm/guest/agent.ts";
import { AGENT_PROTOCOL, agentAddress } from "../vm/guest/link.ts";
import type { Network } from "../vm/network/network.ts";
import { lastWords } from "../vm/vmm/failure.ts";
import type { Jails } from "../vm/vmm/jail.ts";
import type { BootFiles, Vmm } from "../vm/vmm/vmm.ts";
import type { Basics } from "./basics.ts";

/** Long, since a host that is only busy would otherwise change its VMM, and strand its snapshots. */
const PROBE_MS = 300_000;
const AGENT_BANNER = "aenv-agent: started";
const DISK_BYTES: number = 16 << 20;

export interface ProbeParts extends Basics {
  network: Network;
  jails: Jails;
  bootFiles: BootFiles;
}

async function emptyDisk({ home }: ProbeParts, owned: AsyncDisposableStack): Promise<string> {
  const path = owned.adopt(join(home.runtime, "probe-disk"), (file) => rm(file, { force: true }));
  await rm(path, { force: true });
  await writeFile(path, "");
  await truncate(path, DISK_BYTES);
  await makeFilesystem(path, DISK_BYTES);
  // The VMM's user must write it. No other user but root can reach the folder.
  await chmod(path, 0o666);
  return path;
}

async function awaitBanner(process: Child): Promise<void> {
  for (const deadline = Date.now() + PROBE_MS; !process.output.includes(AGENT_BANNER); await Bun.sleep(50)) {
    if (!process.alive || Date.now() > deadline) throw new Error(`it did not boot the kernel (${lastWords(process)})`);
  }
}

async function awaitAnswer(process: Child, agent: Agent): Promise<void> {
  const answered = agent.hello(PROBE_MS).then(
    () => true,
    () => false,
  );
  const works = await Promise.race([answered, process.finished().then(() => false)]);
  agent.close(new Error("The probe is over"));
  if (!works) throw new Error(`the kernel booted, but its guest did not come up (${lastWords(process)})`);
}

/**
 * Boots the built-in kernel as far as the agent's first words. The operator's kernel, for which the built-in modules are
 * of no use, must go on to mount a disk and answer over the network.
 */
export async function probe(vmm: Vmm, parts: ProbeParts): Promise<void> {
  const { jails, network, bootFiles, config } = parts;
  await using cleanup = new AsyncDisposableStack();
  const disk = config.kernel && (await emptyDisk(parts, cleanup));
  const slot = cleanup.use(await network.take());
  const jail = jails.open(randomId(), slot, 1, cleanup);
  const files = await jail.admitForBoot([disk], bootFiles);
  const { process } = cleanup.use(await vmm.boot(jail, { cpuCount: 1, memoryMB: 256 }, files));
  await awaitBanner(process);
  if (disk) await awaitAnswer(process, new Agent((signal) => slot.dial(agentAddress(AGENT_PROTOCOL), signal)));
}
