/*
 * injector PLAN PROGRAM [ARGUMENT...]: runs a program, and all that it starts, with a fault at one durable step.
 * A step is a system call that changes or flushes a file whose path matches the plan. No product code takes part.
 */
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <regex.h>
#include <signal.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#define EXT4_SHUTDOWN _IOR('X', 125, uint32_t)
#define WITHOUT_FLUSHING 2
#define COUNT(array) (sizeof(array) / sizeof *(array))

enum fault { NONE, WATCH, IO_ERROR, FULL_DISK, KILL, POWER_CUT };

/* Shared with the test, which injector.ts lays out alike. */
struct plan {
  volatile int32_t fault, step, every_call, seen, fired, busy;
  char folder[1024], pattern[1024], last[1024];
};

/* `path` is the argument that holds a path, or -1 where the first is a descriptor. */
static const struct call {
  int number, path, needs_space;
  const char *name;
} CALLS[] = {
    {SYS_write, -1, 1, "write"},       {SYS_writev, -1, 1, "write"},        {SYS_pwrite64, -1, 1, "write"},
    {SYS_pwritev, -1, 1, "write"},     {SYS_fsync, -1, 0, "sync"},          {SYS_fdatasync, -1, 0, "sync"},
    {SYS_ftruncate, -1, 0, "resize"},  {SYS_openat, 1, 1, "create"},        {SYS_mkdirat, 1, 1, "mkdir"},
    {SYS_unlinkat, 1, 0, "remove"},    {SYS_renameat2, 3, 1, "rename"},
#ifdef SYS_rename
    {SYS_renameat, 3, 1, "rename"},    {SYS_rename, 1, 1, "rename"},        {SYS_unlink, 0, 0, "remove"},
    {SYS_mkdir, 0, 1, "mkdir"},
#endif
};

static int install_filter(void) {
  struct sock_filter program[COUNT(CALLS) + 7] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_openat, 0, 2),
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[2])),
      BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, O_CREAT, COUNT(CALLS) + 1, COUNT(CALLS)),
  };
  unsigned short length = 4;
  for (size_t i = 0; i < COUNT(CALLS); i++)
    program[length++] = (struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, CALLS[i].number, COUNT(CALLS) - i, 0);
  program[length++] = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW);
  program[length++] = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_USER_NOTIF);
  struct sock_fprog filter = {length, program};
  return syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER, &filter);
}

static void path_of(const struct seccomp_notif *request, const struct call *call, char *path, size_t size) {
  memset(path, 0, size);
  if (call->path < 0) {
    char link[64];
    snprintf(link, sizeof link, "/proc/%u/fd/%d", request->pid, (int)request->data.args[0]);
    if (readlink(link, path, size - 1) < 0) *path = 0;
    return;
  }
  /* In two pieces, since the page after the path may be unmapped. */
  char *address = (char *)request->data.args[call->path];
  size_t first = 4096 - (uintptr_t)address % 4096;
  struct iovec local = {path, size - 1}, remote[] = {{address, first}, {address + first, size}};
  process_vm_readv(request->pid, &local, 1, remote, 2, 0);
}

static int matches(const char *pattern, const char *text) {
  regex_t compiled;
  if (regcomp(&compiled, pattern, REG_EXTENDED | REG_NOSUB)) return 0;
  int found = !regexec(&compiled, text, 0, NULL, 0);
  regfree(&compiled);
  return found;
}

static void cut_power(const char *folder) {
  uint32_t how = WITHOUT_FLUSHING;
  int fd = open(folder, O_RDONLY);
  if (ioctl(fd, EXT4_SHUTDOWN, &how) < 0) perror("injector: cutting the power");
  close(fd);
}

/* The errno that the call fails with, or 0. */
static int judge(struct plan *plan, const struct seccomp_notif *request) {
  const struct call *call = CALLS;
  while (call->number != request->data.nr) call++;
  char path[900], step[1024];
  path_of(request, call, path, sizeof path);
  size_t folder = strlen(plan->folder);
  if (strncmp(path, plan->folder, folder)) return 0;
  if (plan->fired) return plan->fault == FULL_DISK && call->needs_space ? ENOSPC : 0;
  snprintf(step, sizeof step, "%s %s", call->name, path + folder);
  if (!matches(plan->pattern, step) || (!plan->every_call && !strcmp(step, plan->last))) return 0;
  strcpy(plan->last, step);
  /* Read once, since the test may disarm the plan at any moment. */
  enum fault fault = plan->fault;
  if (++plan->seen != plan->step || fault == WATCH || fault == NONE) return 0;
  /* First, since the test may see the effect at once. */
  __atomic_store_n(&plan->fired, 1, __ATOMIC_SEQ_CST);
  if (fault == POWER_CUT) cut_power(plan->folder);
  if (fault == KILL) kill(request->pid, SIGKILL);
  return fault == FULL_DISK ? ENOSPC : EIO;
}

/* Until the last process under the filter has ended. */
static void supervise(int listener, struct plan *plan) {
  for (struct pollfd waiting = {listener, POLLIN, 0}; poll(&waiting, 1, -1) > 0 && waiting.revents & POLLIN;) {
    struct seccomp_notif request = {0};
    if (ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &request) < 0) continue;
    /* Each start of the server has a supervisor, and the test waits for this lock too. */
    while (__atomic_exchange_n(&plan->busy, 1, __ATOMIC_SEQ_CST)) usleep(50);
    int error = plan->fault == NONE ? 0 : judge(plan, &request);
    __atomic_store_n(&plan->busy, 0, __ATOMIC_SEQ_CST);
    struct seccomp_notif_resp response = {request.id, 0, -error, error ? 0 : SECCOMP_USER_NOTIF_FLAG_CONTINUE};
    ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &response);
  }
}

int main(int argc, char **argv) {
  int file = argc > 2 ? open(argv[1], O_RDWR | O_CLOEXEC) : -1;
  struct plan *plan = mmap(NULL, sizeof *plan, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  volatile int *listener = mmap(NULL, sizeof *listener, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (plan == MAP_FAILED) return perror("injector: the plan"), 1;
  int self = syscall(SYS_pidfd_open, getpid(), 0);
  /* The supervisor must be outside the filter, so it starts first, and fetches the listener. */
  if (fork() == 0) {
    while (!*listener) usleep(100);
    int ours = syscall(SYS_pidfd_getfd, self, *listener, 0);
    *listener = -1;
    close(1);
    close(2);
    supervise(ours, plan);
    return 0;
  }
  if ((*listener = install_filter()) < 0) _exit(1);
  while (*listener > 0) usleep(100);
  execv(argv[2], argv + 2);
  return perror("injector"), 1;
}
