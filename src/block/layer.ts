import { closeSync, fstatSync, openSync } from "node:fs";
import { explain } from "../base/errors.ts";
import { Extents } from "./extents.ts";
import { readFully } from "./io.ts";
import { damaged, decodeIndex, decodeTrailer, ENTRY_BYTES, HEADER_BYTES } from "./lsmt.ts";

const INDEX_STEP: number = 1 << 20;

/** An immutable file of blocks, and where they belong. */
export class Layer implements Disposable {
  constructor(
    readonly id: string,
    private readonly fd: number,
    readonly extents: Extents,
  ) {}

  static open(id: string, path: string): Layer {
    using cleanup = new DisposableStack();
    try {
      const fd = cleanup.adopt(openSync(path, "r"), closeSync);
      const layer = new Layer(id, fd, readIndex(fd));
      cleanup.move();
      return layer;
    } catch (error) {
      throw explain(`Cannot open the layer ${id}`, error);
    }
  }

  /** Copies `length` bytes from `position` in the file to `at` in `target`. */
  read(target: Buffer, at: number, length: number, position: number): void {
    readFully(this.fd, target, at, length, position);
  }

  [Symbol.dispose](): void {
    closeSync(this.fd);
  }
}

function readIndex(fd: number): Extents {
  const { size } = fstatSync(fd);
  if (size < 2 * HEADER_BYTES) throw damaged("it is too short");
  const block = Buffer.allocUnsafe(HEADER_BYTES);
  readFully(fd, block, 0, HEADER_BYTES, size - HEADER_BYTES);
  const trailer = decodeTrailer(block, size);
  const extents = new Extents();
  const total = trailer.entries * ENTRY_BYTES;
  for (let done = 0; done < total; done += INDEX_STEP) {
    const part = Buffer.allocUnsafe(Math.min(INDEX_STEP, total - done));
    readFully(fd, part, 0, part.length, trailer.indexOffset + done);
    decodeIndex(part, trailer, extents);
  }
  return extents;
}
