import { chmodSync, mkdirSync, mkdtempSync, readFileSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { basename, dirname, join } from "node:path";
import { BASE_IMAGE_ASSET } from "../../src/storage/image/builtin.ts";
import { staticBusybox } from "./guest.ts";
import { buildAsset, type Target } from "./target.ts";
import { run } from "./tools.ts";

const HOME: string = "home/user";
/** Terminals use this locale, which even a static bash reads from files. */
const LOCALE: string = "usr/lib/locale/C.utf8";
const FOLDERS: string[] = [
  ".",
  ..."code dev etc etc/profile.d etc/skel home mnt opt proc root run srv sys tmp".split(" "),
  ..."usr usr/bin usr/lib usr/local usr/local/bin usr/local/lib usr/local/sbin usr/local/share usr/sbin var var/lib var/log var/tmp".split(
    " ",
  ),
  dirname(LOCALE),
  LOCALE,
  `${LOCALE}/LC_MESSAGES`,
  HOME,
];
/** As in E2B's templates, anyone may write to these. */
const OPEN_FOLDERS: string[] = FOLDERS.filter((folder) => /^(code|usr\/local)\b/.test(folder));
const MODES: Record<string, number> = {
  root: 0o700,
  tmp: 0o1777,
  "var/tmp": 0o1777,
  "etc/shadow": 0o600,
  ...Object.fromEntries(OPEN_FOLDERS.map((folder) => [folder, 0o777])),
};
const SKELETON: Record<string, string[]> = {
  ".bashrc": ["# Read by interactive shells, and by login shells through .profile."],
  ".profile": [
    'if [ -n "$BASH_VERSION" ] && [ -f "$HOME/.bashrc" ]; then . "$HOME/.bashrc"; fi',
    'if [ -d "$HOME/.local/bin" ]; then PATH="$HOME/.local/bin:$PATH"; fi',
  ],
};
const LINKS: Record<string, string> = {
  bin: "usr/bin",
  lib: "usr/lib",
  sbin: "usr/sbin",
  "var/run": "../run",
  "etc/mtab": "../proc/self/mounts",
};
const FILES: Record<string, string[]> = {
  "etc/passwd": [
    "root:x:0:0:root:/root:/bin/bash",
    "user:x:1000:1000:user:/home/user:/bin/bash",
    "nobody:x:65534:65534:nobody:/:/bin/false",
  ],
  "etc/group": ["root:x:0:", "tty:x:5:", "user:x:1000:", "nogroup:x:65534:"],
  "etc/shadow": ["root:*:::::::", "user:*:::::::", "nobody:*:::::::"],
  "etc/hosts": ["127.0.0.1 localhost", "::1 localhost"],
  "etc/nsswitch.conf": ["passwd: files", "group: files", "shadow: files", "hosts: files dns"],
  "etc/shells": ["/bin/sh", "/bin/bash"],
  "etc/os-release": ["NAME=aenv", "ID=aenv", 'PRETTY_NAME="aenv base image"'],
  "etc/profile": [
    "PS1='\\u@\\h:\\w\\$ '",
    "for script in /etc/profile.d/*.sh; do",
    '  if [ -r "$script" ]; then . "$script"; fi',
    "done",
    "unset script",
  ],
};

/** Builds the one layer of the built-in image. The same packages give the same bytes. */
export async function buildBaseImage(target: Target): Promise<void> {
  const bash = target.file("/bin/bash-static", "bash-static");
  const busybox = staticBusybox(target);
  const locale = target.file(`/${LOCALE}`, "libc-bin");
  const copies: Record<string, string> = { "usr/bin/bash": bash, "usr/bin/busybox": busybox };
  for (const name of new Bun.Glob("**").scanSync(locale)) copies[join(LOCALE, name)] = join(locale, name);
  await buildAsset(target, BASE_IMAGE_ASSET, [import.meta.path, ...Object.values(copies)], (output) => {
    const work = mkdtempSync(join(target.cache, "base-image-"));
    try {
      const [root, archive] = [join(work, "root"), join(work, "layer.tar")];
      const applets = run([...target.command(busybox), "--list-full"]).toString();
      populate(root, copies, applets.trim().split("\n"));
      const tar = ["tar", "-C", root, "-f", archive, "--format=ustar", "--sort=name", "--mtime=@1700000000"];
      run([...tar, "-c", "--numeric-owner", "--owner=0", "--group=0", `--exclude=./${HOME}`, "."]);
      run([...tar, "-r", "--numeric-owner", "--owner=1000", "--group=1000", `./${HOME}`]);
      writeFileSync(output, Bun.gzipSync(readFileSync(archive)));
    } finally {
      rmSync(work, { recursive: true });
    }
  });
}

/** `copies` has the source of each file that comes from a package. */
function populate(root: string, copies: Record<string, string>, applets: string[]): void {
  // Modes are set apart from creation, so the builder's umask does not matter.
  const write = (path: string, content: string | Buffer, mode: number): void => {
    writeFileSync(join(root, path), content);
    chmodSync(join(root, path), mode);
  };
  for (const folder of FOLDERS) {
    mkdirSync(join(root, folder));
    run(["chmod", (MODES[folder] ?? 0o755).toString(8).padStart(5, "0"), join(root, folder)]);
  }
  for (const [path, lines] of Object.entries(FILES)) write(path, `${lines.join("\n")}\n`, MODES[path] ?? 0o644);
  for (const [name, lines] of Object.entries(SKELETON))
    for (const folder of ["etc/skel", HOME]) write(join(folder, name), `${lines.join("\n")}\n`, 0o644);
  for (const [path, target] of Object.entries(LINKS)) symlinkSync(target, join(root, path));
  for (const [path, source] of Object.entries(copies))
    write(path, readFileSync(source), path.startsWith(LOCALE) ? 0o644 : 0o755);
  for (const path of applets) {
    const name = basename(path);
    if (["bash", "busybox", "linuxrc"].includes(name)) continue;
    symlinkSync("/usr/bin/busybox", join(root, path.includes("sbin/") ? "usr/sbin" : "usr/bin", name));
  }
}
