/* Which pages of a file are in the host's page cache. Both are jobs, with one byte of `resident` for each 4 KiB page. */
#include <fcntl.h>
#include <sys/mman.h>

#include "shim.h"

#define PAGE 4096
/* One request's worth of read-ahead: the kernel ignores the rest of a longer one. */
#define RUN 32

EXPORT long shim_find_cached(const char *path, long pages, unsigned char *resident) {
  int fd = open(path, O_RDONLY | O_CLOEXEC);
  void *mapping = fd < 0 ? MAP_FAILED : mmap(NULL, pages * PAGE, PROT_READ, MAP_SHARED, fd, 0);
  if (mapping == MAP_FAILED) return fail_closing(fd);
  long result = checked(mincore(mapping, pages * PAGE, resident));
  munmap(mapping, pages * PAGE);
  close(fd);
  return result;
}

/* `runs` is `count` pairs of a first page and a length. It only starts the reads. */
EXPORT long shim_prefetch(const char *path, const uint32_t *runs, long count) {
  int fd = open(path, O_RDONLY | O_CLOEXEC);
  if (fd < 0) return -errno;
  for (long i = 0; i < 2 * count; i += 2)
    for (uint32_t done = 0, left; (left = runs[i + 1] - done) > 0; done += left < RUN ? left : RUN)
      posix_fadvise(fd, (off_t)(runs[i] + done) * PAGE, (left < RUN ? left : RUN) * PAGE, POSIX_FADV_WILLNEED);
  return checked(close(fd));
}
