/** The little of nf_tables' netlink protocol that spares a sandbox's start a run of `nft`. */
import { type Shim, systemError } from "../../native-ffi/shim/shim.ts";
import { EVERYWHERE, type Range } from "./addresses.ts";

/** From linux/netlink.h, netfilter/nfnetlink.h and netfilter/nf_tables.h. */
const SUBSYSTEM = 10;
const Type = { error: 2, batchBegin: 16, batchEnd: 17 } as const;
const Command = { addElements: 12, deleteElements: 14, getGeneration: 16 } as const;
const Flag = { request: 1, acknowledge: 4, create: 0x400 } as const;
const Header = { length: 0, type: 4, flags: 6, errno: 16, family: 16, resource: 18, bytes: 20 } as const;
const Attribute = { length: 0, type: 2, bytes: 4, nested: 0x8000 } as const;
const List = { table: 1, set: 2, elements: 3, element: 1 } as const;
const Element = { key: 1, flags: 3, value: 1, intervalEnd: 1 } as const;
const FAMILY_IPV4 = 2;
const HOST_NAMESPACE = -1;
const REPLY_BYTES = 64;

function attribute(type: number, value: Buffer): Buffer {
  const length = Attribute.bytes + value.length;
  const bytes = Buffer.alloc(Math.ceil(length / 4) * 4);
  bytes.writeUInt16LE(length, Attribute.length);
  bytes.writeUInt16LE(type, Attribute.type);
  value.copy(bytes, Attribute.bytes);
  return bytes;
}

function nest(type: number, children: Buffer[]): Buffer {
  return attribute(type | Attribute.nested, Buffer.concat(children));
}

function word(type: number, value: number): Buffer {
  const bytes = Buffer.alloc(4);
  bytes.writeUInt32BE(value);
  return attribute(type, bytes);
}

function message(type: number, flags = 0, attributes: Buffer[] = []): Buffer {
  const bytes = Buffer.concat([Buffer.alloc(Header.bytes), ...attributes]);
  bytes.writeUInt32LE(bytes.length, Header.length);
  bytes.writeUInt16LE(type, Header.type);
  bytes.writeUInt16LE(Flag.request | flags, Header.flags);
  bytes.writeUInt8(FAMILY_IPV4, Header.family);
  bytes.writeUInt16BE(SUBSYSTEM, Header.resource);
  return bytes;
}

function command(code: number, flags = 0, attributes: Buffer[] = []): Buffer {
  return message((SUBSYSTEM << 8) | code, flags, attributes);
}

/** An interval is its first address, and the one after its last unless there is none. */
function elementsOf({ first, last }: Range): Buffer[] {
  const key = (address: number): Buffer => nest(Element.key, [word(Element.value, address)]);
  const start = nest(List.element, [key(first)]);
  if (last === EVERYWHERE.last) return [start];
  return [start, nest(List.element, [key(last + 1), word(Element.flags, Element.intervalEnd)])];
}

async function exchange(shim: Shim, namespace: number, request: Buffer): Promise<Buffer> {
  const reply = Buffer.alloc(REPLY_BYTES);
  const socket = shim.call("netfilter_open", namespace);
  await shim.job("netfilter_finish", socket, request, request.length, reply, reply.length);
  const errno = reply.readUInt16LE(Header.type) === Type.error ? reply.readInt32LE(Header.errno) : 0;
  if (errno < 0) throw systemError(errno, "nf_tables");
  return reply;
}

/** Replaces what interval sets of an `ip` table hold, in one transaction. The ranges must be merged. */
export async function replaceSets(
  shim: Shim,
  namespace: number,
  table: string,
  sets: Record<string, Range[]>,
): Promise<void> {
  const changes = Object.entries(sets).flatMap(([set, ranges]) => {
    const names = [attribute(List.table, Buffer.from(`${table}\0`)), attribute(List.set, Buffer.from(`${set}\0`))];
    const flush = command(Command.deleteElements, 0, names);
    if (ranges.length === 0) return [flush];
    return [
      flush,
      command(Command.addElements, Flag.create, [...names, nest(List.elements, ranges.flatMap(elementsOf))]),
    ];
  });
  // Failures are always answered, and in order. With only the last success answered, the first reply tells all.
  const last = changes.at(-1);
  last?.writeUInt16LE(last.readUInt16LE(Header.flags) | Flag.acknowledge, Header.flags);
  await exchange(shim, namespace, Buffer.concat([message(Type.batchBegin), ...changes, message(Type.batchEnd)]));
}

/** A number that changes whenever anyone changes the host's ruleset. */
export async function rulesetGeneration(shim: Shim): Promise<number> {
  const reply = await exchange(shim, HOST_NAMESPACE, command(Command.getGeneration));
  return reply.readUInt32BE(Header.bytes + Attribute.bytes);
}
