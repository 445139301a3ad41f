/*
 * The system calls that Bun lacks. Every function returns a result or -errno, and takes only machine words, so that
 * any of them can be called directly or handed to `shim_submit` to run on a thread. symbols.ts is their binding.
 */
#pragma once

#include <errno.h>
#include <stdint.h>
#include <unistd.h>

#define EXPORT __attribute__((visibility("default")))

static inline long checked(long result) { return result < 0 ? -errno : result; }

/* For a call that failed after `fd` was opened. */
static inline long fail_closing(int fd) {
  long error = -errno;
  close(fd);
  return error;
}
