import { defineCommand } from "citty";

export default defineCommand({
  meta: { name: "fence-watchdog", description: "Freeze guests while their node has no lease", hidden: true },
  args: { runtime: { type: "string", required: true, description: "The server's runtime folder" } },
  async run({ args }): Promise<void> {
    const [{ Shim }, { assetPath }, { runWatchdog }] = await Promise.all([
      import("../../native-ffi/shim/shim.ts"),
      import("../../src/base/assets.ts"),
      import("../../src/cluster/fence.ts"),
    ]);
    await runWatchdog(new Shim(assetPath("shim.so")), args.runtime);
    process.exit(0);
  },
});
