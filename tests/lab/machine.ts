/** An emulated machine that boots the guests' kernel, and runs commands through their agent. */
import { cpSync, readFileSync, rmSync } from "node:fs";
import { connect } from "node:net";
import { join } from "node:path";
import { installModules, packInitramfs } from "../../install/build/guest.ts";
import { guestKernel } from "../../install/build/kernel.ts";
import { NATIVE } from "../../install/build/target.ts";
import { ROOT } from "../../install/build/tools.ts";
import { Agent } from "../../src/vm/guest/agent.ts";
import { startCommand } from "../../src/vm/guest/command.ts";
import { LINK } from "../../src/vm/guest/link.ts";
import { sh } from "../support/host.ts";

export const TAP = "lab";
/** An idle machine can sleep through all of its timers, until a packet from outside wakes it. */
const WAKE_EVERY_MS = 15_000;

export function end(child) {
  child.kill("SIGKILL");
  return child.exited;
}

/** The guests' initramfs, with these modules in the place of its own. */
export async function makeInitramfs(folder, modules, target = NATIVE) {
  const tree = join(folder, "tree");
  cpSync(join(target.cache, "initramfs"), tree, { recursive: true, verbatimSymlinks: true });
  rmSync(join(tree, "aenv/lib"), { recursive: true });
  installModules(guestKernel(target), modules, join(tree, "aenv"));
  await Bun.write(join(folder, "initramfs"), packInitramfs(tree));
}

async function dial(signal) {
  for (; ; await Bun.sleep(200)) {
    signal.throwIfAborted();
    const socket = connect({ host: LINK.guestAddress, port: LINK.agentPort, noDelay: true });
    const opened = new Promise((resolve) =>
      socket.once("connect", () => resolve(true)).once("error", () => resolve(false)),
    );
    if (await Promise.race([opened, Bun.sleep(10_000)])) return socket;
    socket.destroy();
  }
}

/** `startQemu` must put the machine on `TAP`, and its console in the folder's file `console`. It ends with `owned`. */
export async function bootMachine(folder, startQemu, owned) {
  await sh(`ip tuntap add ${TAP} mode tap; ip link set ${TAP} address ${LINK.gatewayMac} up
    ip address add ${LINK.gatewayAddress}/${LINK.prefixLength} dev ${TAP}`);
  owned.defer(() => sh(`ip link del ${TAP}`));
  const qemu = owned.adopt(startQemu(), end);
  const agent = new Agent(dial);
  const consoleText = () => readFileSync(join(folder, "console"), "utf8");
  const ended = qemu.exited.then(() => agent.close(new Error(`The lab ended. Its console:\n${consoleText()}`)));
  ended.catch((error) => agent.close(error));
  await agent.hello(300_000);
  await agent.setIdentity({ hostname: "lab", published: {} }, false);
  const wake = () => agent.hello(WAKE_EVERY_MS).catch(() => undefined);
  owned.adopt(setInterval(wake, WAKE_EVERY_MS), clearInterval);

  /** Runs a command, by default in the checkout, and gives its exit status. */
  const run = async (argv, { env = {}, cwd = ROOT, onOutput }) => {
    const process = await startCommand({ agent, defaults: { user: "0", env: {} } }, { argv, env, cwd });
    for await (const event of process.events()) {
      if (event.type === "exit") return event.code ?? 128 + event.signal;
      onOutput(event.data);
    }
  };
  return { run, consoleText };
}
