import { describe } from "bun:test";
import { useServer } from "../support/server.ts";
import { lifecycleSuite } from "./lifecycle.ts";

describe("QEMU", () => {
  lifecycleSuite(useServer({ AENV_VMM: "qemu" }), "qemu");
});
