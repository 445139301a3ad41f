/* Joins a host connection to a TCP port inside the guest, so that services bound to loopback are reachable. */
#include <arpa/inet.h>
#include <errno.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "agent.h"

struct direction {
  int from, to;
  size_t start, end;
  bool finished;
  uint8_t data[CHUNK];
};

static int connect_to(const void *address, socklen_t size) {
  int fd = socket(((const struct sockaddr *)address)->sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (fd < 0 || connect(fd, address, size) == 0) return fd;
  close(fd);
  return -1;
}

static int connect_locally(uint16_t port) {
  struct sockaddr_in v4 = {.sin_family = AF_INET, .sin_port = htons(port), .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
  struct sockaddr_in6 v6 = {.sin6_family = AF_INET6, .sin6_port = htons(port), .sin6_addr = IN6ADDR_LOOPBACK_INIT};
  int fd = connect_to(&v4, sizeof v4);
  if (fd < 0) fd = connect_to(&v6, sizeof v6);
  v4.sin_addr.s_addr = inet_addr(GUEST_ADDRESS);
  return fd < 0 ? connect_to(&v4, sizeof v4) : fd;
}

/* Moves what can be moved without waiting, and passes on the end of the stream. False if its source broke. */
static bool advance(struct direction *way) {
  if (way->finished) return true;
  if (way->start == way->end) {
    ssize_t got = recv(way->from, way->data, sizeof way->data, MSG_DONTWAIT);
    if (got < 0) return errno == EAGAIN;
    way->start = 0;
    way->end = got;
    way->finished = got == 0;
    if (way->finished) return shutdown(way->to, SHUT_WR), true;
  }
  ssize_t sent = send(way->to, way->data + way->start, way->end - way->start, MSG_DONTWAIT);
  if (sent >= 0) way->start += sent;
  /* A peer that stopped reading may still have an answer to deliver. */
  else if (errno != EAGAIN) way->finished = true;
  return true;
}

static struct pollfd wanted(const struct direction *way) {
  if (way->finished) return (struct pollfd){-1, 0, 0};
  return way->start == way->end ? (struct pollfd){way->from, POLLIN, 0} : (struct pollfd){way->to, POLLOUT, 0};
}

bool op_connect(int fd, struct message *request) {
  int local = connect_locally(take_u32(request));
  if (local < 0) return send_error(fd, ECONNREFUSED, "connect");
  setsockopt(local, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
  struct direction in, out;
  in.from = out.to = fd;
  in.to = out.from = local;
  in.start = in.end = out.start = out.end = 0;
  in.finished = out.finished = !send_ok(fd);
  while (!in.finished || !out.finished) {
    /* The last entry asks for nothing: it reports only a host connection that was reset or dropped. */
    struct pollfd watched[] = {wanted(&in), wanted(&out), {out.finished ? -1 : fd, 0, 0}};
    if (poll(watched, 3, -1) > 0 && (watched[2].revents || !advance(&in) || !advance(&out))) break;
  }
  close(local);
  return false;
}
