import { Child } from "../../native-ffi/shim/child.ts";
import type { Shim } from "../../native-ffi/shim/shim.ts";
import { AenvError } from "../base/errors.ts";
import { findProgram } from "../base/programs.ts";

function required(name: string, systemPackage: string): string {
  const path = findProgram(name);
  if (!path) throw new AenvError("invalid", `${name} was not found. Install the package ${systemPackage}`);
  return path;
}

/** Runs `ip` and `nft` scripts, in the host's namespace or a sandbox's. */
export class NetworkTools {
  private readonly ipProgram: string = required("ip", "iproute2");
  private readonly nftProgram: string = required("nft", "nftables");

  constructor(readonly shim: Shim) {}

  ip(commands: string[], namespace?: number): Promise<void> {
    return this.run([this.ipProgram, "-batch", "-"], `${commands.join("\n")}\n`, namespace);
  }

  /** The script is one transaction. */
  nft(script: string, namespace?: number): Promise<void> {
    return this.run([this.nftProgram, "-f", "-"], script, namespace);
  }

  /** What `ip -json` lists on the host. */
  async list<Item>(...args: string[]): Promise<Item[]> {
    const output = await Bun.spawn([this.ipProgram, "-json", ...args], { stderr: "ignore" }).stdout.text();
    return JSON.parse(output || "[]") as Item[];
  }

  private async run(argv: string[], input: string, namespace?: number): Promise<void> {
    const child = await Child.spawn(this.shim, { argv, input, namespace });
    if ((await child.finished()) === 0) return;
    throw new AenvError("internal", `${argv[0]} failed: ${child.output.trim().replace(/\s+/g, " ")}`);
  }
}
