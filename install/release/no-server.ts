/** In the CLI alone, this takes the place of whatever a command loads of the server. */
import { AenvError } from "../../src/base/errors.ts";

throw new AenvError(
  "unsupported",
  process.platform === "linux"
    ? "This aenv is the CLI alone, without the server. Run install.sh as root, without --cli-only"
    : "The server runs only on Linux. This aenv is the CLI alone: point it at a server with `aenv auth`",
);
