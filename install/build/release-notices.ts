/** The licences of what a binary holds, and where its source is, from the files of the packages that it came from. */
import { existsSync, readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { VERSION } from "../../src/base/version.ts";
import { guestKernel } from "./kernel.ts";
import type { Target } from "./target.ts";
import { ROOT } from "./tools.ts";

const COMMON_LICENCES = "/usr/share/common-licenses";
/** The system packages whose code is in the server, and as what. */
const EMBEDDED: Record<string, string> = {
  "bash-static": "bash, in every guest and in the base image",
  "busybox-static": "BusyBox, in every guest and in the base image",
  "e2fsck-static": "e2fsck, in a guest whose disks need repair",
  "libc6-dev": "The GNU C library, linked into bash, BusyBox and e2fsck, and its locale C.UTF-8 in the base image",
  "musl-dev": "musl, linked into the guest's agent",
  "libxxhash-dev": "xxHash, compiled into the shim",
  "libext2fs-dev": "libext2fs, linked into aenv-ext4",
  "comerr-dev": "libcom_err, linked into aenv-ext4",
};

const read = (...path: string[]): string => readFileSync(join(...path), "utf8").trim();

function section(title: string, ...paragraphs: string[]): string {
  return `${"=".repeat(100)}\n${title}\n${"=".repeat(100)}\n\n${paragraphs.join("\n\n")}\n\n`;
}

function sourceOf(name: string, version: string): string {
  const system = read("/etc/os-release");
  const page = /^ID=ubuntu$/m.test(system)
    ? `https://launchpad.net/ubuntu/+source/${name}/${encodeURIComponent(version)}`
    : `https://snapshot.debian.org/package/${name}/${encodeURIComponent(version)}/`;
  return `Source: apt-get source ${name}=${version} on ${/^PRETTY_NAME="(.*)"/m.exec(system)?.[1]}, or ${page}`;
}

function systemPackage(target: Target, name: string, what: string): string {
  const fields = ["source:Package", "source:Version", "Built-Using"].map((field) => `\${${field}}`).join("\n");
  const [source = "", version = "", using = ""] = target.query(name, fields).split("\n");
  const linked = [...using.matchAll(/(\S+) \(= (\S+)\)/g)].map(([, other = "", at = ""]) => sourceOf(other, at));
  const sources = [sourceOf(source, version), ...linked].join("\n");
  return section(what, sources, read(target.file(`/usr/share/doc/${name}/copyright`, name)));
}

/** The kernel's package is only unpacked, so dpkg does not know it. A signed one names its real source in its log. */
function kernel(target: Target): string {
  const { tree, release } = guestKernel(target);
  const folder = join(tree, "usr/share/doc", `linux-image-${release}`);
  const [changelog = ""] = readdirSync(folder).filter((name) => name.startsWith("changelog"));
  const log = Buffer.from(Bun.gunzipSync(readFileSync(join(folder, changelog)))).toString("utf8", 0, 1000);
  const [, name, version] = /Sign kernel from (\S+) (\S+)/.exec(log) ?? /^(\S+) \((\S+)\)/.exec(log) ?? [];
  if (!name || !version) throw new Error(`${join(folder, changelog)} does not name the kernel's source package`);
  const title = `Linux ${release} and its modules, which guests boot`;
  return section(title, sourceOf(name, version), read(folder, "copyright"));
}

function bun(): string {
  return section(
    `Bun ${Bun.version}, the runtime, with JavaScriptCore`,
    `Source: https://github.com/oven-sh/bun at commit ${Bun.revision}, which pins the commit of WebKit.`,
    "To use a changed Bun or library, build aenv from its source with it: `bun run build`.",
    read(ROOT, "node_modules/bun-types/docs/project/license.mdx").replace(/^---\n.*?\n---\n+/s, ""),
  );
}

/** The server and the CLI both hold code that is generated from these declarations. */
function envdDeclarations(): string {
  return section(
    "The declarations of envd's process and filesystem services, derived from E2B's and modified",
    "Source: https://github.com/e2b-dev/infra, in packages/envd/spec",
    "Copyright 2023 FoundryLabs, Inc.",
    "Licensed under the Apache License, Version 2.0: http://www.apache.org/licenses/LICENSE-2.0",
  );
}

/** `inputs` are the paths of the files that were bundled. */
function npmPackages(inputs: string[]): string[] {
  const folders = new Set(
    inputs.flatMap((path) => /node_modules\/(.*node_modules\/)?(@[^/]+\/)?[^/]+/.exec(path)?.[0] ?? []),
  );
  return [...folders].sort().map((relative) => {
    const folder = join(ROOT, relative);
    const { name, version, license, author, repository } = JSON.parse(read(folder, "package.json"));
    const texts = readdirSync(folder).filter((file) => /^(licen[cs]e|copying|notice)/i.test(file));
    if (!license && texts.length === 0) throw new Error(`${relative} states no licence`);
    const facts = { Licence: license, Author: author?.name ?? author, Source: repository?.url ?? repository };
    const lines = Object.entries(facts).flatMap(([label, value]) => (value ? [`${label}: ${value}`] : []));
    return section(`npm package ${name} ${version}`, lines.join("\n"), ...texts.map((file) => read(folder, file)));
  });
}

/** With a `server`, they include what only that holds. */
export function notices(inputs: string[], server?: Target): string {
  const embedded = server
    ? [kernel(server), ...Object.entries(EMBEDDED).map(([name, what]) => systemPackage(server, name, what))]
    : [];
  const own = section(`aenv ${VERSION}`, read(ROOT, "LICENSE"));
  const text = [own, envdDeclarations(), ...embedded, bun(), ...npmPackages(inputs)].join("");
  // Debian's files refer to these by path, and Bun's and some npm packages only by name.
  const cited = [...text.matchAll(/common-licenses\/([\w.-]*\w)/g)].map(([, name = ""]) => name);
  const names = [...new Set(["Apache-2.0", "LGPL-2", "LGPL-2.1", ...cited])].sort();
  const paths = names.map((name) => join(COMMON_LICENCES, name)).filter((path) => existsSync(path));
  return text + paths.map((path) => section(path, read(path))).join("");
}
