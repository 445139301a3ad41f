/* Reading and writing the frames of protocol.h. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "protocol.h"

/* A received frame. Reading past its end sets `bad` and yields empty values, so one check after all reads is enough. */
struct message {
  uint8_t type;
  uint8_t *data;
  size_t size, at;
  bool bad;
};

/* A payload being built. Running out of memory, or past MAX_PAYLOAD, sets `bad`. */
struct buffer {
  uint8_t *data;
  size_t size, capacity;
  bool bad;
};

/* Replaces the contents of `message`, which starts zeroed. False at the end of the stream or on a bad frame. */
bool receive_frame(int fd, struct message *message);
uint32_t take_u32(struct message *message);
uint64_t take_u64(struct message *message);
uint8_t *take_bytes(struct message *message, uint32_t *size);
char *take_str(struct message *message);
/* A NULL-terminated array that the caller frees. Its strings live in the message. */
char **take_strs(struct message *message);

void put_raw(struct buffer *buffer, const void *data, size_t size);
void put_u32(struct buffer *buffer, uint32_t value);
void put_u64(struct buffer *buffer, uint64_t value);
void put_bytes(struct buffer *buffer, const void *data, size_t size);
void put_str(struct buffer *buffer, const char *text);

/* All of these return whether the connection is still usable. */
bool write_all(int fd, const void *data, size_t size);
bool send_frame(int fd, uint8_t type, const void *data, size_t size);
/* Frees the buffer. */
bool send_buffer(int fd, uint8_t type, struct buffer *buffer);
bool send_u32(int fd, uint8_t type, uint32_t value);
bool send_ok(int fd);
bool send_error(int fd, int error, const char *step);
/* OK if `result` is not negative, else ERROR with errno. */
bool send_result(int fd, long result, const char *step);
bool send_malformed(int fd);
