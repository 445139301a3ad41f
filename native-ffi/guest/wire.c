#include "wire.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

struct __attribute__((packed)) frame_header {
  uint32_t size;
  uint8_t type;
};

static bool read_all(int fd, void *data, size_t size) {
  for (size_t done = 0; done < size;) {
    ssize_t got = read(fd, (uint8_t *)data + done, size - done);
    if (got < 0 && errno == EINTR) continue;
    if (got <= 0) return false;
    done += got;
  }
  return true;
}

bool receive_frame(int fd, struct message *message) {
  struct frame_header header;
  if (!read_all(fd, &header, sizeof header) || header.size > MAX_PAYLOAD) return false;
  uint8_t *data = realloc(message->data, header.size + 1);
  if (!data) return false;
  *message = (struct message){.type = header.type, .data = data, .size = header.size};
  return read_all(fd, data, header.size);
}

static uint8_t *take(struct message *message, size_t size) {
  if (size > message->size - message->at) message->bad = true;
  if (message->bad) return NULL;
  message->at += size;
  return message->data + message->at - size;
}

uint32_t take_u32(struct message *message) {
  uint32_t value = 0;
  const uint8_t *source = take(message, sizeof value);
  if (source) memcpy(&value, source, sizeof value);
  return value;
}

uint64_t take_u64(struct message *message) {
  uint64_t low = take_u32(message);
  return low | (uint64_t)take_u32(message) << 32;
}

uint8_t *take_bytes(struct message *message, uint32_t *size) {
  *size = take_u32(message);
  uint8_t *bytes = take(message, *size);
  if (!bytes) *size = 0;
  return bytes;
}

char *take_str(struct message *message) {
  uint32_t size;
  uint8_t *bytes = take_bytes(message, &size);
  if (size > 0 && memchr(bytes, 0, size) == bytes + size - 1) return (char *)bytes;
  message->bad = true;
  return "";
}

char **take_strs(struct message *message) {
  uint32_t count = take_u32(message);
  char **strings = count <= message->size / sizeof count ? calloc(count + 1, sizeof *strings) : NULL;
  if (!strings) message->bad = true;
  for (uint32_t i = 0; i < count && !message->bad; i++) strings[i] = take_str(message);
  return strings;
}

void put_raw(struct buffer *buffer, const void *data, size_t size) {
  if (buffer->size + size > MAX_PAYLOAD) buffer->bad = true;
  if (buffer->bad || size == 0) return;
  if (buffer->size + size > buffer->capacity) {
    size_t capacity = 2 * (buffer->size + size) + 256;
    uint8_t *grown = realloc(buffer->data, capacity);
    if (!grown) {
      buffer->bad = true;
      return;
    }
    buffer->data = grown;
    buffer->capacity = capacity;
  }
  memcpy(buffer->data + buffer->size, data, size);
  buffer->size += size;
}

void put_u32(struct buffer *buffer, uint32_t value) { put_raw(buffer, &value, sizeof value); }
void put_u64(struct buffer *buffer, uint64_t value) { put_raw(buffer, &value, sizeof value); }
void put_str(struct buffer *buffer, const char *text) { put_bytes(buffer, text, strlen(text) + 1); }

void put_bytes(struct buffer *buffer, const void *data, size_t size) {
  put_u32(buffer, size);
  put_raw(buffer, data, size);
}

bool write_all(int fd, const void *data, size_t size) {
  for (size_t done = 0; done < size;) {
    ssize_t wrote = write(fd, (const uint8_t *)data + done, size - done);
    if (wrote < 0 && errno == EINTR) continue;
    if (wrote <= 0) return false;
    done += wrote;
  }
  return true;
}

bool send_frame(int fd, uint8_t type, const void *data, size_t size) {
  struct frame_header header = {.size = size, .type = type};
  struct iovec parts[] = {{&header, sizeof header}, {(void *)data, size}};
  ssize_t result = writev(fd, parts, 2);
  if (result < 0 && errno != EINTR) return false;
  size_t sent = result < 0 ? 0 : result;
  if (sent < sizeof header && !write_all(fd, (uint8_t *)&header + sent, sizeof header - sent)) return false;
  sent = sent < sizeof header ? 0 : sent - sizeof header;
  return sent == size || write_all(fd, (const uint8_t *)data + sent, size - sent);
}

bool send_buffer(int fd, uint8_t type, struct buffer *buffer) {
  bool sent = !buffer->bad && send_frame(fd, type, buffer->data, buffer->size);
  free(buffer->data);
  *buffer = (struct buffer){0};
  return sent;
}

bool send_u32(int fd, uint8_t type, uint32_t value) { return send_frame(fd, type, &value, sizeof value); }
bool send_ok(int fd) { return send_frame(fd, FRAME_OK, NULL, 0); }
bool send_malformed(int fd) { return send_error(fd, EBADMSG, "request"); }

bool send_error(int fd, int error, const char *step) {
  struct buffer reply = {0};
  put_u32(&reply, error);
  put_str(&reply, step);
  return send_buffer(fd, FRAME_ERROR, &reply);
}

bool send_result(int fd, long result, const char *step) {
  return result < 0 ? send_error(fd, errno, step) : send_ok(fd);
}
