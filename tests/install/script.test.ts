import { afterAll, beforeAll, beforeEach, expect, test } from "bun:test";
import { mkdirSync, readdirSync, readlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { sha256 } from "../../src/base/ids.ts";
import { FIRECRACKER_ARCHIVE, firecrackerRelease, MACHINE, SERVER, serveFolders } from "./release.ts";
import { SCRIPT, smallRelease, stage } from "./stage.ts";

const EQUIPPED = { ip: "", nft: "", mke2fs: "", [`qemu-system-${MACHINE}`]: "" };
const NO_VMM = ["--no-firecracker"];
let files, faults;
const from = (release) => ({
  AENV_RELEASE_URL: `${files.url}${release}/`,
  AENV_FIRECRACKER_URL: `${files.url}firecracker`,
});
const failure = (text) => ({ code: 1, said: expect.stringContaining(text) });

beforeAll(async () => {
  const folders = {
    old: await smallRelease("1.9.0"),
    candidate: await smallRelease("1.10.0-rc.1"),
    new: await smallRelease("1.10.0"),
    foreign: await smallRelease("2.0.0", "exit 126"),
    firecracker: await firecrackerRelease({ firecracker: "the VMM", jailer: "its jailer" }),
  };
  files = serveFolders("127.0.0.1", folders, (name) => faults[name]?.());
});
beforeEach(() => {
  faults = {};
});
afterAll(() => files.stop(true));

async function installed(programs = {}) {
  const host = stage({ ...EQUIPPED, ...programs });
  expect(await host.install(from("old"), NO_VMM)).toMatchObject({ code: 0 });
  writeFileSync(join(host.folder, "calls"), "");
  return host;
}

test.each([
  ["dnf", /^dnf install -y -q iproute nftables e2fsprogs qemu-system-\w+-core$/m],
  ["apt-get", /^apt-get install -y -qq --no-install-recommends iproute2 nftables e2fsprogs qemu-system-\w+$/m],
])("%s installs what is missing, and the service is enabled and started", async (manager, call) => {
  const host = stage({ [manager]: "cat" });
  expect(await host.install(from("old"), NO_VMM)).toMatchObject({ code: 0 });
  expect(host.read("calls")).toMatch(call);
  expect(host.read("calls")).toEndWith(
    "enable --quiet --no-reload aenv\nsystemctl daemon-reload\nsystemctl start aenv\n",
  );
  expect(host.read("local/lib/systemd/system/aenv.service")).toBe("aenv.service of 1.9.0\n");
});

test("without its packages, nothing is installed", async () => {
  for (const [programs, text] of [
    [{ dnf: "exit 1" }, "dnf cannot install iproute"],
    [{}, "neither apt-get nor dnf"],
  ]) {
    const host = stage(programs);
    expect(await host.install(from("old"), NO_VMM)).toEqual(failure(text));
    expect(await host.contents()).not.toMatch(/^\d/m);
  }
});

const missing = () => new Response("", { status: 404 });
const page = () => new Response("<html>Sign in to this network</html>");
test.each([
  ["a corrupt binary", SERVER, page, "does not match its checksum"],
  ["a missing binary", SERVER, missing, "cannot download"],
  ["a corrupt unit", "aenv.service", page, "does not match its checksum"],
  ["missing checksums", "SHA256SUMS", missing, "cannot download"],
  ["a page in place of the checksums", "SHA256SUMS", page, "does not list"],
  ["a corrupt Firecracker", FIRECRACKER_ARCHIVE, page, "does not match its checksum"],
  ["a Firecracker without its checksum", `${FIRECRACKER_ARCHIVE}.sha256.txt`, missing, "cannot download"],
])("%s changes nothing", async (_what, name, fault, text) => {
  const host = await installed();
  const before = await host.contents();
  faults[name] = fault;
  expect(await host.install(from("new"), ["--firecracker"])).toEqual(failure(text));
  expect([await host.contents(), host.read("calls")]).toEqual([before, ""]);
});

test("a binary that does not run, a downgrade, and the CLI over the server change nothing", async () => {
  const host = await installed();
  for (const release of ["candidate", "new"]) expect(await host.install(from(release))).toMatchObject({ code: 0 });
  const before = await host.contents();
  expect(await host.install(from("foreign"))).toEqual(failure("does not run on this machine"));
  for (const release of ["candidate", "old"])
    expect(await host.install(from(release))).toEqual(failure("aenv 1.10.0 is installed"));
  expect(await host.install(from("new"), ["--cli-only"])).toEqual(failure("is the server"));
  expect(await host.contents()).toBe(before);
});

test("a script that is cut short does nothing", async () => {
  const host = stage(EQUIPPED);
  const before = await host.contents();
  for (const length of [SCRIPT.length / 2, SCRIPT.lastIndexOf(' "$@"'), SCRIPT.lastIndexOf("}")])
    expect(await host.install(from("old"), NO_VMM, SCRIPT.slice(0, length))).toMatchObject({ code: 2 });
  expect([await host.contents(), host.read("calls")]).toEqual([before, ""]);
});

test("an upgrade restarts only a running service, keeps the VMM, and reports a failed start", async () => {
  const stopped = await installed({ systemctl: '[ "$1" != is-active ]' });
  expect(await stopped.install(from("new"))).toMatchObject({ code: 0 });
  expect(stopped.read("calls")).not.toMatch(/start|enable/);
  expect(await stopped.contents()).not.toContain("firecracker");

  const broken = await installed({ systemctl: '[ "$1" != restart ]', journalctl: "echo the cause" });
  expect(await broken.install(from("new"), ["--no-start"])).toMatchObject({ code: 0 });
  expect(await broken.install(from("new"))).toEqual(failure("the cause\ninstall.sh: aenv 1.10.0 is installed, but"));
});

test("Firecracker and its jailer take the place of QEMU, but never of someone else's", async () => {
  const host = stage({ ip: "", nft: "", mke2fs: "" });
  expect(await host.install(from("old"), ["--firecracker"])).toMatchObject({ code: 0 });
  expect(readlinkSync(join(host.folder, "local/bin/jailer"))).toBe("/usr/local/lib/aenv/jailer");
  expect([host.read("local/lib/aenv/firecracker"), host.read("local/lib/aenv/jailer")]).toEqual([
    "the VMM",
    "its jailer",
  ]);

  const other = stage(EQUIPPED);
  mkdirSync(join(other.folder, "local/bin"));
  writeFileSync(join(other.folder, "local/bin/firecracker"), "my own");
  expect(await other.install(from("old"), ["--firecracker"])).toEqual(failure("is not from this script"));
});

test("--purge spares data that a server outside systemd is using", async () => {
  // No process of this host counts as the unit's.
  const host = await installed({ grep: "exit 1" });
  const runtime = join(host.folder, "run/aenv", sha256("/var/lib/aenv").toString("hex").slice(0, 6));
  for (const folder of [join(runtime, "runs"), join(host.folder, "lib/aenv")]) mkdirSync(folder, { recursive: true });
  expect(await host.install({}, ["--uninstall", "--purge"])).toEqual(failure("still use /var/lib/aenv"));
  expect(readdirSync(join(host.folder, "lib"))).toEqual(["aenv"]);
});

test("as on macOS: --cli-only picks its binary and verifies it with shasum", async () => {
  const host = stage({
    uname: '[ "$1" = -s ] && echo Darwin || echo arm64',
    sha256sum: null,
    shasum: `exec ${Bun.which("sha256sum")}`,
  });
  const env = { ...from("new"), AENV_PREFIX: join(host.folder, "local/my tools") };
  expect(await host.install(env)).toEqual(failure("the server needs Linux"));
  expect(await host.install(env, ["--cli-only"])).toMatchObject({ code: 0 });
  expect(host.read("local/my tools/bin/aenv")).toContain("aenv-cli-darwin-arm64");
  expect(host.read("calls")).toContain("shasum -a 256");
});

test("wrong options, no release and an old glibc are named", async () => {
  const host = stage({ getconf: "echo glibc 2.28" });
  expect(await host.install({}, ["--clionly"])).toEqual(failure("unknown option --clionly"));
  expect(await host.install({}, ["--purge"])).toEqual(failure("--purge goes with --uninstall"));
  expect(await host.install({})).toEqual(failure("set AENV_RELEASE_URL"));
  expect(await host.install(from("new"))).toEqual(failure("needs glibc 2.34 or later, and this is glibc 2.28"));
});
