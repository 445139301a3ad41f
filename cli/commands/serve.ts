import { type ArgsDef, defineCommand } from "citty";
import { DEFAULT_CONFIG_PATH, flagOf, SETTINGS, type Setting } from "../../src/server/settings.ts";

export const settingFlags: ArgsDef = {
  config: { type: "string", description: `A TOML file of settings (AENV_CONFIG_PATH; default ${DEFAULT_CONFIG_PATH})` },
  ...Object.fromEntries(
    Object.entries<Setting<unknown>>(SETTINGS).map(([name, { description, env, fallback }]) => [
      flagOf(name),
      { type: "string", description: `${description} (${env}${fallback ? `; default ${fallback}` : ""})` },
    ]),
  ),
};

export default defineCommand({
  meta: { name: "serve", description: "Run the server" },
  args: settingFlags,
  async run({ args }): Promise<void> {
    const { loadConfig } = await import("../../src/server/config.ts");
    const config = loadConfig(args as Record<string, string>, process.env);
    const { serve } = await import("../../src/server/serve.ts");
    await serve(config);
    // Connections to guests that keep running would hold the process open.
    process.exit(0);
  },
});
