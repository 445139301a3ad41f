import { closeSync, mkdirSync, openSync, readFileSync } from "node:fs";
import type { Shim } from "../../../native-ffi/shim/shim.ts";
import { selfCommand } from "../../base/assets.ts";
import { AenvError } from "../../base/errors.ts";
import { connectUnix, JsonChannel } from "../../base/json-lines.ts";
import { DAEMON_PROTOCOL, type DaemonMethods, type DaemonPaths, type DaemonReply } from "./protocol.ts";

const START_MS = 60_000;

/** The server's connection to the storage daemon. */
export class DaemonClient {
  private constructor(private readonly channel: JsonChannel) {}

  /** Connects to the daemon that is running, or starts one. */
  static async open(shim: Shim, paths: DaemonPaths & { log: string }): Promise<DaemonClient> {
    const socket = (await connectUnix(paths.socket).catch(() => undefined)) ?? (await start(shim, paths));
    const client = new DaemonClient(new JsonChannel(socket, "the storage daemon"));
    const { protocol } = await client.call("status", {});
    if (protocol > DAEMON_PROTOCOL) {
      throw new AenvError("conflict", "A newer aenv's storage daemon is serving this home. Run that version again");
    }
    return client;
  }

  /** Resolves when the daemon has gone. */
  get closed(): Promise<void> {
    return this.channel.closed;
  }

  async call<Method extends keyof DaemonMethods>(
    method: Method,
    request: Parameters<DaemonMethods[Method]>[0],
  ): Promise<Awaited<ReturnType<DaemonMethods[Method]>>> {
    const { result, error } = await this.channel.request<DaemonReply>({ method, request });
    if (error) throw new AenvError(error.kind, error.message);
    return result as Awaited<ReturnType<DaemonMethods[Method]>>;
  }

  /** Ends the daemon, and with it every export. */
  async stop(): Promise<void> {
    // It may be gone before it answers.
    await this.call("stop", {}).catch(() => undefined);
    await this.closed;
  }
}

async function start(shim: Shim, paths: DaemonPaths & { log: string }): ReturnType<typeof connectUnix> {
  // A daemon that died leaves its mount behind.
  shim.raw.unmount(Buffer.from(`${paths.mount}\0`));
  mkdirSync(paths.mount, { recursive: true });
  const log = openSync(paths.log, "a", 0o600);
  const flags = [
    `--cache=${paths.cache}`,
    `--layers=${paths.layers}`,
    `--mount=${paths.mount}`,
    `--socket=${paths.socket}`,
  ];
  const daemon = Bun.spawn([...selfCommand(), "storage-daemon", ...flags], {
    cwd: "/",
    detached: true,
    stdio: ["ignore", log, log],
  });
  closeSync(log);
  daemon.unref();
  for (const deadline = Date.now() + START_MS; daemon.exitCode === null && Date.now() < deadline; await Bun.sleep(5)) {
    const socket = await connectUnix(paths.socket).catch(() => undefined);
    if (socket) return socket;
  }
  daemon.kill("SIGKILL");
  const cause = readFileSync(paths.log, "utf8").trim().split("\n").at(-1);
  throw new AenvError("internal", `The storage daemon did not start: ${cause}. Run \`aenv doctor\``);
}
