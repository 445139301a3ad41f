#include "fail.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

static const char *subject;

void fail_about(const char *path) { subject = path; }

void fail(enum failure status, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  if (subject) fprintf(stderr, "/%.200s: ", subject);
  vfprintf(stderr, format, arguments);
  va_end(arguments);
  fputc('\n', stderr);
  exit(status);
}

void check(errcode_t error, const char *doing) {
  if (!error) return;
  if (error == EXT2_ET_BLOCK_ALLOC_FAIL) fail(DISK_FULL, "the disk is full");
  if (error == EXT2_ET_INODE_ALLOC_FAIL) fail(DISK_FULL, "the disk is full: it has no room for more files");
  if (error == EXT2_ET_EA_NO_SPACE) fail(BAD_LAYER, "its xattrs take more than the 4 KiB that ext4 has for them");
  if (error == EXT2_ET_SHORT_WRITE && errno) error = errno;
  fail(error == ENOSPC || error == EDQUOT ? HOST_FULL : INTERNAL, "cannot %s: %s", doing, error_message(error));
}

void *allocate(size_t bytes) {
  void *memory = calloc(1, bytes ? bytes : 1);
  if (!memory) fail(INTERNAL, "out of memory");
  return memory;
}
