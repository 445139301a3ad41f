#include <fcntl.h>

#include "shim.h"

/* Sets aside disk space for a file's first `length` bytes, without changing its size. */
EXPORT long shim_reserve_space(long fd, long length) { return checked(fallocate(fd, FALLOC_FL_KEEP_SIZE, 0, length)); }
