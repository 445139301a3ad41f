import { Shim } from "../../native-ffi/shim/shim.ts";
import { assetPath } from "../../src/base/assets.ts";

/** One for all the tests in a process. */
export const shim = new Shim(assetPath("shim.so"));
