import { existsSync, mkdirSync, mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { DaemonClient } from "../../src/block/daemon/client.ts";
import { Storage } from "../../src/block/storage.ts";
import { eventually } from "../support/test-server.ts";

/** A storage daemon with a home of its own. */
export class TestDaemon {
  home = mkdtempSync(join(tmpdir(), "block "));
  paths = Object.fromEntries(["layers", "cache", "mount", "socket"].map((name) => [name, join(this.home, name)]));
  process;
  client;
  storage;

  constructor(
    public binary,
    public shim,
  ) {
    for (const name of ["layers", "cache", "store"]) mkdirSync(join(this.home, name));
  }

  async start(blockExport) {
    this.shim.raw.unmount(Buffer.from(`${this.paths.mount}\0`));
    mkdirSync(this.paths.mount, { recursive: true });
    rmSync(this.paths.socket, { force: true });
    const flags = Object.entries(this.paths).map(([name, path]) => `--${name}=${path}`);
    this.process = Bun.spawn([this.binary, "storage-daemon", ...flags], { env: { PATH: process.env.PATH } });
    await eventually(() => existsSync(this.paths.socket));
    await this.connect();
    await this.configure(blockExport);
  }

  /** As a new server does. */
  async connect() {
    this.client = await DaemonClient.open(this.shim, { ...this.paths, log: join(this.home, "log") } as never);
    this.storage = new Storage(this.client, this.paths.mount, () => new DisposableStack());
    await this.storage.inherit();
  }

  configure(blockExport) {
    const store = join(this.home, "store");
    return this.client.call("configure", { store, cacheBytes: 64 << 20, blockExport, mirrors: [], env: {} });
  }

  status() {
    return this.client.call("status", {});
  }

  async close() {
    await this.client.stop();
    await this.process.exited;
    rmSync(this.home, { recursive: true });
  }
}
