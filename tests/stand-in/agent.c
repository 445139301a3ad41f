/*
 * The agent's requests that a template build, a command, a file transfer and a capture make. Others get ENOSYS.
 * A command is its last argument: `echo TEXT` prints, and `dirty N` writes to N MiB of memory.
 * Disks are said to be mounted and flushed, and are never touched.
 */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "../../native-ffi/guest/wire.h"
#include "stand-in.h"

#define NOT_FOUND_STATUS (127 << 8)

struct __attribute__((packed)) head {
  uint32_t size;
  uint8_t type;
};

/* The frames that answer one request, which leave together. */
static struct buffer answer;

static void reply(uint8_t type, const void *payload, size_t size) {
  put_raw(&answer, &(struct head){size, type}, sizeof(struct head));
  if (size) put_raw(&answer, payload, size);
}

static void reply_ok(void) { reply(FRAME_OK, NULL, 0); }

static void reply_u32(uint8_t type, uint32_t value) { reply(type, &value, sizeof value); }

static void reply_error(int error) {
  struct buffer payload = {0};
  put_u32(&payload, error);
  put_str(&payload, "stand-in");
  reply(FRAME_ERROR, payload.data, payload.size);
  free(payload.data);
}

static void spawn(struct message *request) {
  static uint32_t last_pid = 1;
  take_u64(request); /* The user and the group. */
  for (uint32_t groups = take_u32(request); groups > 0 && !request->bad; groups--) take_u32(request);
  free(take_strs(request));
  char **argv = take_strs(request), *command = "", output[256];
  for (char **word = argv; word && *word; word++) command = *word;
  free(argv);
  reply_u32(FRAME_OK, ++last_pid);
  if (!strncmp(command, "echo ", 5))
    reply(FRAME_OUTPUT, output, snprintf(output, sizeof output, "%c%.250s\n", CHANNEL_STDOUT, command + 5));
  else if (!strncmp(command, "dirty ", 6)) dirty_pages(((size_t)atol(command + 6) << 20) / PAGE);
  else return reply_u32(FRAME_EXIT, NOT_FOUND_STATUS);
  reply_u32(FRAME_EXIT, 0);
}

static void stat_file(struct message *request) {
  const struct file *file = find_file(take_str(request));
  if (!file) return reply_error(ENOENT);
  struct buffer entry = {0};
  put_str(&entry, strrchr(file->path, '/') + 1);
  put_raw(&entry, (uint32_t[]){S_IFREG | 0644, 0, 0}, 3 * sizeof(uint32_t));
  put_raw(&entry, (uint64_t[]){file->size, 0, 0, 0}, 4 * sizeof(uint64_t));
  /* No link, and no extended attributes. */
  put_u32(&entry, 0);
  put_str(&entry, "");
  put_u32(&entry, 0);
  reply(FRAME_OK, entry.data, entry.size);
  free(entry.data);
}

static void read_file(struct message *request) {
  const struct file *file = find_file(take_str(request));
  uint64_t offset = take_u64(request), length = take_u64(request);
  if (!file) return reply_error(ENOENT);
  reply(FRAME_OK, (uint64_t[]){file->size, 0}, 2 * sizeof(uint64_t));
  uint64_t left = offset < file->size ? file->size - offset : 0;
  if (left && length) reply(FRAME_DATA, file->content + offset, left < length ? left : length);
  reply_ok();
}

static void continue_write(struct connection *connection, const struct message *frame) {
  struct file *file = connection->writing;
  if (frame->type == FRAME_DATA && file->size + frame->size <= sizeof file->content) {
    memcpy(file->content + file->size, frame->data, frame->size);
    file->size += frame->size;
    return;
  }
  connection->writing = NULL;
  if (frame->type == FRAME_OK) reply_ok();
  else reply_error(EFBIG);
}

static void answer_request(struct connection *connection, struct message *request) {
  switch (request->type) {
    case OP_HELLO: return reply_u32(FRAME_OK, PROTOCOL_VERSION);
    case OP_SET_IDENTITY:
    case OP_FREEZE:
    case OP_MOUNT:
    case OP_UNMOUNT:
    case OP_QUIESCE:
    case OP_PROCESSES: return reply_ok();
    /* Its answer says that it keeps nothing, so it gets no receipts. */
    case OP_RUN: return take_u32(request), take_bytes(request, &(uint32_t){0}), spawn(request);
    case OP_SPAWN: return spawn(request);
    case OP_READ: return read_file(request);
    case OP_STATFS: return reply(FRAME_OK, (uint64_t[]){1ul << 36, 1ul << 35}, 2 * sizeof(uint64_t));
    case OP_MKDIR: return reply_u32(FRAME_OK, true);
    case OP_STAT: return stat_file(request);
    case OP_REMOVE: return remove_file(take_str(request)), reply_ok();
    case OP_WRITE: return (connection->writing = create_file(take_str(request))) ? reply_ok() : reply_error(ENOSPC);
    default: return reply_error(ENOSYS);
  }
}

size_t answer_frames(struct connection *connection, uint8_t *data, size_t size) {
  size_t taken = 0;
  for (struct head head; size - taken >= sizeof head; taken += sizeof head + head.size) {
    memcpy(&head, data + taken, sizeof head);
    if (size - taken - sizeof head < head.size) break;
    struct message frame = {.type = head.type, .data = data + taken + sizeof head, .size = head.size};
    if (connection->writing) continue_write(connection, &frame);
    else answer_request(connection, &frame);
  }
  send_bytes(connection, answer.data, answer.size);
  answer.size = 0;
  return taken;
}
