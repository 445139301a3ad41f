/** The functions of the shim, without their `shim_` prefix. `word` is an integer; `data` is an address. */
const word = "i64_fast";
const data = "ptr";

export const SYMBOLS = {
  lz4_decode: [data, word, data, word],

  submit: [word, word, word, data],
  epoll_create: [],
  epoll_arm: [word, word, word, word],
  epoll_forward: [word, word],

  read: [word, data, word],
  read_soon: [word, data, word, word],
  write: [word, data, word],
  fdatasync: [word],
  try_lock: [word],
  ioctl: [word, word, word],
  punch_hole: [word, word, word],
  mount: [data, data, data, data],
  unmount: [data],
  raise_file_limit: [],

  namespace_create: [],
  connect_in: [word, data, word],
  listen_in: [word, data, word, word],
  accept: [word],
  socket_error: [word],
  receive_from: [word, data, word, data],
  send_to: [word, data, word, data],
  socket_pair: [data],
  listen_unix: [data],

  spawn: [data, data, data, word, data, word],
  pidfd_open: [word],
  pidfd_signal: [word, word],
  pidfd_reap: [word],

  find_cached: [data, word, data],
  prefetch: [data, data, word],
  copy_private_pages: [word, word, word, data, data, word],
  copy_dumped_pages: [word, word, data, data, word],

  ublk_ring: [word, word, data],
  ublk_queue: [word, word, word, word, word, word],
  ublk_submit: [word],
  ublk_submit_unprivileged: [word],
  ublk_turn: [word, data, word, word],
  ublk_control: [word, word, word, data, word, word, word],
  ublk_map: [word, word],
  ublk_unmap: [word, word],
  ublk_cached: [data, data, word],
} as const;

export type SymbolName = keyof typeof SYMBOLS;

type Typed<Kinds, Data> = { -readonly [K in keyof Kinds]: Kinds[K] extends typeof word ? number : Data };

/** The arguments of a checked call, where a string stands for its NUL-terminated bytes. */
export type Arguments<Name extends SymbolName> = Typed<(typeof SYMBOLS)[Name], NodeJS.TypedArray | string>;

/** The functions themselves, which return `-errno`. */
export type RawCalls = {
  [Name in SymbolName]: (...args: Typed<(typeof SYMBOLS)[Name], NodeJS.TypedArray>) => number;
};
