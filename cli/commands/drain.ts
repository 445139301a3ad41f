import { defineCommand } from "citty";
import { actOnMany } from "../client/bulk.ts";

export default defineCommand({
  meta: { name: "drain", description: "Pause every running sandbox, before a reboot" },
  run: (): Promise<void> => actOnMany("/drain", {}),
});
