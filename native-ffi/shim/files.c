/* Files and mounts. */
#include <fcntl.h>
#include <poll.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/uio.h>

#include "shim.h"

EXPORT long shim_read(long fd, void *data, long size) { return checked(read(fd, data, size)); }
EXPORT long shim_write(long fd, const void *data, long size) { return checked(write(fd, data, size)); }
EXPORT long shim_fdatasync(long fd) { return checked(fdatasync(fd)); }
EXPORT long shim_try_lock(long fd) { return checked(flock(fd, LOCK_EX | LOCK_NB)); }
EXPORT long shim_unmount(const char *target) { return checked(umount2(target, MNT_DETACH)); }
EXPORT long shim_ioctl(long fd, long request, long argument) { return checked(ioctl(fd, request, argument)); }

EXPORT long shim_punch_hole(long fd, long offset, long size) {
  return checked(fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset, size));
}

EXPORT long shim_mount(const char *source, const char *target, const char *type, const char *options) {
  return checked(mount(source, target, type, MS_NOSUID | MS_NODEV, options));
}

/* Reads a non-blocking descriptor, waiting a moment for something to arrive. -EAGAIN if nothing does. */
EXPORT long shim_read_soon(long fd, void *data, long size, long microseconds) {
  long got = checked(read(fd, data, size));
  struct timespec patience = {.tv_nsec = microseconds * 1000};
  if (got != -EAGAIN || ppoll(&(struct pollfd){fd, POLLIN, 0}, 1, &patience, NULL) <= 0) return got;
  return checked(read(fd, data, size));
}

EXPORT long shim_raise_file_limit(void) {
  struct rlimit limit;
  if (getrlimit(RLIMIT_NOFILE, &limit) < 0) return -errno;
  limit.rlim_cur = limit.rlim_max;
  return checked(setrlimit(RLIMIT_NOFILE, &limit));
}
