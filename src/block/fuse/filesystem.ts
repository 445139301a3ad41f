import { constants as files } from "node:fs";
import { constants } from "node:os";
import { codeOf } from "../../base/errors.ts";
import { BLOCK, type Readable, type Writable } from "../device.ts";
import { Miss } from "../miss.ts";
import * as abi from "./abi.ts";
import type { FuseChannel } from "./channel.ts";

const { EBADF, EIO, EINVAL, ENOENT, ENOSPC, ENOSYS, EPERM, EROFS } = constants.errno;
const { Opcode, InHeader, readU64, writeU64 } = abi;
const BODY: number = InHeader.bytes;
/** Nothing about a file changes while it exists, so the kernel may remember it for a year. */
const VALID_SECONDS: number = 365 * 24 * 3600;

export interface ExportedFile {
  readonly node: number;
  readonly device: Readable | Writable;
  /** Where the device is served instead. The file is then a symbolic link to that. */
  readonly link?: { readonly path: string };
}

/** Finding a file may throw a `Miss`. */
export interface FileTable {
  byName(name: string): ExportedFile | undefined;
  byNode(node: number): ExportedFile | undefined;
  /** Unlinking a file is how its export ends: the kernel then drops its cached pages too. */
  unlink(name: string): void;
}

/** A flat folder of devices. The host caches a read-only one, for all who map it, and never a writable one. */
export class FuseFilesystem {
  private readonly waiting = new Set<Promise<void>>();

  constructor(
    private readonly channel: FuseChannel,
    private readonly table: FileTable,
    private readonly onError: (error: unknown) => void,
  ) {}

  serve(): Promise<void> {
    return this.channel.run(() => this.handle());
  }

  /** Reads no more requests, and resolves once all that were read are answered. */
  async finish(): Promise<void> {
    this.channel.halt();
    while (this.waiting.size > 0) await Promise.all(this.waiting);
  }

  /** Goes on with the current request later. */
  private after(event: Promise<unknown>, next: () => void): void {
    const request = this.channel.saveRequest();
    const resume = (): void => {
      request.copy(this.channel.request);
      next();
    };
    const done = event.then(resume, (error: unknown) => this.fail(error, request));
    this.waiting.add(done);
    void done.then(() => this.waiting.delete(done));
  }

  /** A request that misses is put aside, so that it delays no other. */
  private handle(): void {
    try {
      this.dispatch();
    } catch (thrown) {
      if (thrown instanceof Miss) this.after(thrown.loaded, () => this.handle());
      else this.fail(thrown);
    }
  }

  private dispatch(): void {
    const { channel } = this;
    const opcode = channel.request.readUInt32LE(InHeader.opcode);
    const node = readU64(channel.request, InHeader.node);
    const file = this.table.byNode(node);
    if (opcode === Opcode.forget || opcode === Opcode.batchForget || opcode === Opcode.interrupt) return;
    if (opcode === Opcode.release) channel.reply(0);
    else if (opcode === Opcode.init) this.init();
    else if (opcode === Opcode.statfs) this.statfs();
    else if (node === abi.ROOT_NODE) this.onFolder(opcode);
    else if (file) this.onFile(opcode, file);
    else channel.reply(0, EBADF);
  }

  private onFolder(opcode: number): void {
    const { channel } = this;
    const name = channel.request.toString("utf8", BODY, channel.request.indexOf(0, BODY));
    const file = this.table.byName(name);
    if (opcode === Opcode.getattr) this.attributes(undefined);
    else if (opcode !== Opcode.lookup && opcode !== Opcode.unlink) channel.reply(0, EPERM);
    else if (!file) channel.reply(0, ENOENT);
    else if (opcode === Opcode.lookup) this.entry(file);
    else {
      this.table.unlink(name);
      channel.reply(0);
    }
  }

  private onFile(opcode: number, file: ExportedFile): void {
    const { device } = file;
    const disk = "write" in device ? device : undefined;
    if (opcode === Opcode.read) this.read(device);
    else if (opcode === Opcode.write) this.write(disk);
    else if (opcode === Opcode.fsync) this.fsync(disk);
    else if (opcode === Opcode.fallocate) this.fallocate(disk);
    else if (opcode === Opcode.open) this.open(disk);
    else if (opcode === Opcode.getattr) this.attributes(file);
    else if (opcode === Opcode.readlink) this.channel.reply(this.channel.body.write(file.link?.path ?? ""));
    else if (opcode === Opcode.setattr) this.setattr(file);
    else this.channel.reply(0, ENOSYS);
  }

  private read(device: Readable): void {
    const { request, body } = this.channel;
    const offset = readU64(request, BODY + abi.TransferIn.offset);
    const length = Math.max(0, Math.min(request.readUInt32LE(BODY + abi.TransferIn.size), device.size - offset));
    device.read(body.subarray(0, length), offset);
    this.channel.reply(length);
  }

  private write(disk: Writable | undefined): void {
    const { channel } = this;
    const offset = readU64(channel.request, BODY + abi.TransferIn.offset);
    const length = channel.request.readUInt32LE(BODY + abi.TransferIn.size);
    if (!disk || offset + length > disk.size) {
      channel.reply(0, disk ? ENOSPC : EROFS);
      return;
    }
    const data = BODY + abi.TransferIn.bytes;
    disk.write(channel.request.subarray(data, data + length), offset);
    writeU64(channel.body, length, abi.WriteOut.size);
    channel.reply(abi.WriteOut.bytes);
  }

  private fsync(disk: Writable | undefined): void {
    const flushing = disk?.flush();
    if (flushing) this.after(flushing, () => this.channel.reply(0));
    else this.channel.reply(0);
  }

  /** QEMU punches holes in a memory file for pages that its guest freed. Siblings share that file, so nothing happens. */
  private fallocate(disk: Writable | undefined): void {
    const { request } = this.channel;
    const offset = readU64(request, BODY + abi.FallocateIn.offset);
    const length = readU64(request, BODY + abi.FallocateIn.length);
    const mode = request.readUInt32LE(BODY + abi.FallocateIn.mode);
    const clears = (mode & (abi.FallocateMode.punchHole | abi.FallocateMode.zeroRange)) !== 0;
    const fits = !disk || offset + length <= disk.size;
    if (clears && fits) disk?.discard(offset, length);
    this.channel.reply(0, fits ? 0 : EINVAL);
  }

  private open(disk: Writable | undefined): void {
    const { directIo, parallelWrites, keepCache, noFlush } = abi.OpenFlag;
    const flags = noFlush | (disk ? directIo | parallelWrites : keepCache);
    this.blank(abi.OpenOut.bytes).writeUInt32LE(flags, abi.OpenOut.flags);
    this.channel.reply(abi.OpenOut.bytes);
  }

  private setattr(file: ExportedFile): void {
    const { request } = this.channel;
    const resizes = request.readUInt32LE(BODY + abi.SetattrIn.valid) & abi.SetattrIn.sizeIsSet;
    if (resizes && readU64(request, BODY + abi.SetattrIn.size) !== file.device.size) this.channel.reply(0, EPERM);
    else this.attributes(file);
  }

  private entry(file: ExportedFile): void {
    const body = this.blank(abi.EntryOut.bytes);
    writeU64(body, file.node, abi.EntryOut.node);
    writeU64(body, VALID_SECONDS, abi.EntryOut.entryValidFor);
    writeU64(body, VALID_SECONDS, abi.EntryOut.attrValidFor);
    describe(file, body.subarray(abi.EntryOut.attr));
    this.channel.reply(abi.EntryOut.bytes);
  }

  private attributes(file: ExportedFile | undefined): void {
    const body = this.blank(abi.AttrOut.bytes);
    writeU64(body, VALID_SECONDS, abi.AttrOut.validFor);
    describe(file, body.subarray(abi.AttrOut.attr));
    this.channel.reply(abi.AttrOut.bytes);
  }

  private statfs(): void {
    const body = this.blank(abi.StatfsOut.bytes);
    body.writeUInt32LE(BLOCK, abi.StatfsOut.blockSize);
    body.writeUInt32LE(255, abi.StatfsOut.nameLength);
    this.channel.reply(abi.StatfsOut.bytes);
  }

  private init(): void {
    const { request } = this.channel;
    const { InitIn, InitOut, InitFlag } = abi;
    const wanted = InitFlag.asyncRead | InitFlag.bigWrites | InitFlag.parallelDirops | InitFlag.maxPages;
    const body = this.blank(InitOut.bytes);
    body.writeUInt32LE(abi.VERSION.major, InitOut.major);
    body.writeUInt32LE(abi.VERSION.minor, InitOut.minor);
    body.writeUInt32LE(request.readUInt32LE(BODY + InitIn.maxReadahead), InitOut.maxReadahead);
    body.writeUInt32LE(request.readUInt32LE(BODY + InitIn.flags) & wanted, InitOut.flags);
    body.writeUInt16LE(4096, InitOut.maxBackground);
    body.writeUInt16LE(3072, InitOut.congestionThreshold);
    body.writeUInt32LE(abi.MAX_TRANSFER, InitOut.maxWrite);
    body.writeUInt16LE(abi.MAX_TRANSFER / BLOCK, InitOut.maxPages);
    this.channel.reply(InitOut.bytes);
  }

  private blank(length: number): Buffer {
    return this.channel.body.fill(0, 0, length);
  }

  private fail(error: unknown, request?: Buffer): void {
    this.onError(error);
    this.channel.reply(0, codeOf(error) === "ENOSPC" ? ENOSPC : EIO, request);
  }
}

/** Fills a fuse_attr for a file, or for the folder. */
function describe(file: ExportedFile | undefined, attr: Buffer): void {
  const size = file?.link?.path.length ?? file?.device.size ?? 0;
  const mode = file?.link ? files.S_IFLNK | 0o777 : files.S_IFREG | 0o600;
  writeU64(attr, file?.node ?? abi.ROOT_NODE, abi.Attr.node);
  writeU64(attr, size, abi.Attr.size);
  writeU64(attr, Math.floor(size / 512), abi.Attr.blocks);
  attr.writeUInt32LE(file ? mode : files.S_IFDIR | 0o711, abi.Attr.mode);
  attr.writeUInt32LE(1, abi.Attr.links);
  attr.writeUInt32LE(BLOCK, abi.Attr.blockSize);
}
