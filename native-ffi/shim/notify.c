#include <stddef.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "shim.h"

/* Sends one datagram to a Unix socket. A path that starts with @ is abstract. */
EXPORT long shim_send_unix(const char *path, const char *text) {
  struct sockaddr_un address = {.sun_family = AF_UNIX};
  size_t length = strlen(path);
  if (length >= sizeof address.sun_path) return -ENAMETOOLONG;
  memcpy(address.sun_path, path, length);
  if (*path == '@') *address.sun_path = 0;
  int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
  if (fd < 0) return -errno;
  if (sendto(fd, text, strlen(text), 0, (struct sockaddr *)&address, offsetof(struct sockaddr_un, sun_path) + length) < 0)
    return fail_closing(fd);
  return checked(close(fd));
}
