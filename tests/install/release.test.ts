import { beforeAll, expect, test } from "bun:test";
import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { HOST } from "../../install/build/release-cli.ts";
import { VERSION } from "../../src/base/version.ts";
import { freePort, sh } from "../support/host.ts";
import { RELEASE_SCRIPT, realRelease, SERVER, scratch } from "./release.ts";

/** The magic number and the CPU of an executable: ELF has that at byte 18, and Mach-O at byte 4. */
const HEADERS = {
  "aenv-cli-darwin-arm64": /^cffaedfe0c000001/,
  "aenv-cli-darwin-x86_64": /^cffaedfe07000001/,
  "aenv-cli-linux-arm64": /^7f454c46.{28}b700/,
  "aenv-cli-linux-x86_64": /^7f454c46.{28}3e00/,
};
let folder;
beforeAll(async () => {
  folder = await realRelease();
});

test("SHA256SUMS lists every file, and each CLI is for its platform", async () => {
  const names = [...Object.keys(HEADERS), "aenv-cli.NOTICES.txt", SERVER, `${SERVER}.NOTICES.txt`, "aenv.service"];
  expect(readdirSync(folder).sort()).toEqual(["SHA256SUMS", ...names, "install.sh"]);
  const checked = await sh('cd "$1"; sha256sum --check --strict SHA256SUMS', folder);
  expect(checked).toBe([...names, "install.sh"].map((name) => `${name}: OK\n`).join(""));
  for (const [name, header] of Object.entries(HEADERS))
    expect((await Bun.file(join(folder, name)).slice(0, 20).bytes()).toHex()).toMatch(header);
});

test("a user without root installs the CLI, which has no server and says so", async () => {
  const inHome = (script) =>
    sh(
      `exec unshare --mount bash -ec 'mount --bind "$1" /mnt; mount --bind "$2" /home; shift 2; exec "$@"' - "$1" "$2" \
        setpriv --reuid 65534 --regid 65534 --clear-groups env -i HOME=/home PATH=/usr/bin:/bin \
        AENV_RELEASE_URL=file:///mnt AENV_URL=127.0.0.1:${freePort()} bash -c "cd; $3"`,
      folder,
      home,
      script,
    );
  const home = scratch("home");
  await sh('chown 65534 "$1"; chmod -R a+rX "$2"', home, folder);
  expect(await inHome("bash < /mnt/install.sh 2>&1 || true")).toContain("the server needs root");
  expect(await inHome("bash -s -- --cli-only < /mnt/install.sh")).toContain("Add /home/.local/bin to your PATH");
  expect(await inHome(".local/bin/aenv --version")).toBe(`aenv ${VERSION}\n`);
  expect(await inHome(".local/bin/aenv serve 2>&1; echo $?")).toMatch(/CLI alone.*without --cli-only\n1\n$/);
  expect(await inHome(".local/bin/aenv doctor")).toMatch(/^warn +server +No server is ready/);
  expect(readFileSync(join(folder, `aenv-cli-${HOST}`)).includes("initramfs.zst")).toBe(false);
  await inHome("bash -s -- --cli-only --uninstall < /mnt/install.sh");
  expect(await inHome("find . -name 'aenv*'")).toBe("");
});

test("the notices give the source and the licence of all that is embedded", async () => {
  const [server, cli] = [SERVER, "aenv-cli"].map((name) => readFileSync(join(folder, `${name}.NOTICES.txt`), "utf8"));
  const packages = "bash-static busybox-static musl-dev libxxhash-dev libext2fs-dev libc6-dev";
  const sources = await sh(`dpkg-query -W -f '\${source:Package}=\${source:Version}\\n' ${packages}`);
  for (const source of sources.trim().split("\n")) expect(server).toContain(`apt-get source ${source} `);
  expect(server).toMatch(/apt-get source linux\S*=\d/);
  for (const version of [2, 3]) expect(server).toMatch(new RegExp(`GNU GENERAL PUBLIC LICENSE\\s+Version ${version}`));
  expect(server).toMatch(/^npm package elysia \d/m);
  for (const text of [server, cli]) {
    expect(text).toContain(Bun.revision);
    expect(text).toContain("GNU LIBRARY GENERAL PUBLIC LICENSE");
    expect(text).toMatch(/^npm package citty \d/m);
  }
  expect(cli).not.toMatch(/npm package elysia|apt-get source/);
});

test("AENV_RELEASE_URL becomes the script's default, and other people's files are not overwritten", async () => {
  const out = scratch("release");
  const release = (url) =>
    sh('AENV_RELEASE_URL=$1 "$2" "$3" --server-only --out "$4"', url, process.execPath, RELEASE_SCRIPT, out);
  await expect(release("it's here")).rejects.toThrow("AENV_RELEASE_URL is not a URL");
  await release("file:///srv/$&/aenv");
  expect(await sh('bash "$1/install.sh" --help', out)).toContain("(file:///srv/$&/aenv)");
  writeFileSync(join(out, "thesis.txt"), "");
  await expect(release("")).rejects.toThrow("holds thesis.txt");
  await sh('rm -r "$1"', out);
});
