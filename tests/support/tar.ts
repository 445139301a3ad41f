/** One member of a layer. Names are byte strings: each character stands for one byte. */
export interface TarMember {
  path: string;
  type?: keyof typeof TYPE_FLAGS;
  content?: string | Uint8Array;
  target?: string;
  mode?: number;
  uid?: number;
  gid?: number;
  mtime?: number;
  device?: [major: number, minor: number];
  xattrs?: Record<string, string | Uint8Array>;
}

const TYPE_FLAGS = { file: "0", link: "1", symlink: "2", char: "3", block: "4", folder: "5", fifo: "6" };
const MTIME = 1_700_000_000;

/** Writes a PAX archive of exactly these members, also ones that no tar program would write. */
export function tarOf(members: TarMember[]): Buffer {
  return Buffer.concat([...members.flatMap(encode), Buffer.alloc(1024)]);
}

function encode(member: TarMember): Buffer[] {
  const { path, type = "file", target = "", uid = 0, gid = 0, mtime = MTIME, xattrs = {} } = member;
  const records = Object.entries(xattrs).map(([name, value]) =>
    record(`SCHILY.xattr.${name}`, Buffer.from(value).toString("latin1")),
  );
  if (path.length > 100) records.push(record("path", path));
  if (target.length > 100) records.push(record("linkpath", target));
  if (uid || gid) records.push(record("uid", `${uid}`), record("gid", `${gid}`));
  if (mtime !== MTIME) records.push(record("mtime", `${mtime}`));
  const own = blocks(member, TYPE_FLAGS[type], Buffer.from(member.content ?? ""));
  return records.length ? [...blocks({ path: "pax" }, "x", Buffer.from(records.join(""), "latin1")), ...own] : own;
}

function record(key: string, value: string): string {
  const rest = ` ${key}=${value}\n`;
  let length = rest.length;
  while (length !== rest.length + `${length}`.length) length++;
  return length + rest;
}

function blocks(member: TarMember, flag: string, content: Buffer): Buffer[] {
  const header = Buffer.alloc(512);
  const octal = (value: number, at: number, width: number) =>
    header.write(value.toString(8).padStart(width - 1, "0"), at);
  header.write(member.path, 0, 100, "latin1");
  octal(member.mode ?? (member.type === "folder" ? 0o755 : 0o644), 100, 8);
  octal(0, 108, 8);
  octal(0, 116, 8);
  octal(content.length, 124, 12);
  octal(MTIME, 136, 12);
  header.write(`        ${flag}`, 148);
  header.write(member.target ?? "", 157, 100, "latin1");
  header.write("ustar\x0000", 257);
  octal(member.device?.[0] ?? 0, 329, 8);
  octal(member.device?.[1] ?? 0, 337, 8);
  let sum = 0;
  for (let at = 0; at < 512; at++) sum += header[at];
  octal(sum, 148, 8);
  return [header, content, Buffer.alloc(-content.length & 511)];
}
