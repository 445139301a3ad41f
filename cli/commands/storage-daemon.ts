import { defineCommand } from "citty";

export default defineCommand({
  meta: { name: "storage-daemon", description: "Serve guests' disks and memory. The server starts it", hidden: true },
  args: {
    layers: { type: "string", required: true, description: "The folder of layer files" },
    cache: { type: "string", required: true, description: "The folder for what is fetched" },
    mount: { type: "string", required: true, description: "Where to mount the exports" },
    socket: { type: "string", required: true, description: "Where to listen for the server" },
  },
  async run({ args }): Promise<void> {
    const { runStorageDaemon } = await import("../../src/block/daemon/daemon.ts");
    const { layerSources } = await import("../../src/server/layer-sources.ts");
    await runStorageDaemon(args, layerSources);
    process.exit(0);
  },
});
