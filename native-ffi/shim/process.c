/* Processes, held by pidfd so that a reused PID is never signalled. */
#include <fcntl.h>
#include <linux/sched.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/wait.h>

#include "jail.h"
#include "shim.h"

#define MAX_STRINGS 512
#define MAX_DESCRIPTORS 16
#define WAIT_FOR_PIDFD 3
#define CHILD_STACK (96 << 10)

struct child {
  char *argv[MAX_STRINGS], *env[MAX_STRINGS];
  const char *cwd, *plan;
  const int *descriptors;
  int namespace, count;
  uid_t user;
  bool born_in_cgroup;
  volatile int error;
};

/* Splits NUL-terminated strings, laid end to end and closed by an empty one. */
static void split(char *packed, char **strings) {
  int count = 0;
  for (; *packed && count < MAX_STRINGS - 1; count++) {
    strings[count] = packed;
    while (*packed++) continue;
  }
  strings[count] = NULL;
}

/* Runs in the child, which shares the parent's memory until it executes. Returns only on failure. */
static void become(const struct child *child) {
  int moved[MAX_DESCRIPTORS];
  if (setsid() < 0 || chdir(child->cwd) < 0) return;
  if (child->namespace >= 0 && setns(child->namespace, CLONE_NEWNET) < 0) return;
  for (int i = 0; i < child->count; i++) {
    int source = child->descriptors[i] < 0 ? open("/dev/null", O_RDWR) : child->descriptors[i];
    if ((moved[i] = fcntl(source, F_DUPFD, child->count)) < 0) return;
  }
  for (int i = 0; i < child->count; i++) dup2(moved[i], i);
  closefrom(child->count);
  if (*child->plan) confine(child->plan, child->user, child->born_in_cgroup);
  for (int number = 1; number < NSIG; number++) signal(number, SIG_DFL);
  sigset_t blocked;
  sigemptyset(&blocked);
  /* Firecracker's handler of this signal logs, under a lock that the interrupted write may hold. */
  if (*child->plan) sigaddset(&blocked, SIGPIPE);
  sigprocmask(SIG_SETMASK, &blocked, NULL);
  execve(child->argv[0], child->argv, child->env);
}

static _Noreturn void run_child(struct child *child) {
  become(child);
  child->error = errno;
  _exit(127);
}

/*
 * As vfork, with the child born in a v2 cgroup: moving it there later takes a lock that stalls every fork on the host.
 * glibc has no wrapper for clone3, and the child cannot return through `syscall`. Negative if this host cannot.
 */
static long start_in_cgroup(struct child *child) {
  int cgroup = open_unified_cgroup(child->plan);
  if (cgroup < 0) return -ENOENT;
  _Alignas(16) char stack[CHILD_STACK];
  struct clone_args request = {.flags = CLONE_VM | CLONE_VFORK | CLONE_INTO_CGROUP,
                               .exit_signal = SIGCHLD,
                               .stack = (uintptr_t)stack,
                               .stack_size = sizeof stack,
                               .cgroup = cgroup};
  child->born_in_cgroup = true;
#if defined(__x86_64__)
  long result;
  __asm__ volatile("syscall; test %%rax, %%rax; jnz 1f; mov %%rdx, %%rdi; call *%%rbx; 1:"
                   : "=a"(result)
                   : "a"((long)SYS_clone3), "D"(&request), "S"(sizeof request), "d"(child), "b"(run_child)
                   : "rcx", "r11", "memory", "cc");
#elif defined(__aarch64__)
  register long first __asm__("x0") = (long)&request, second __asm__("x1") = sizeof request;
  register long number __asm__("x8") = SYS_clone3;
  __asm__ volatile("svc #0; cbnz x0, 1f; mov x0, %[child]; blr %[run]; 1:"
                   : "+&r"(first)
                   : "r"(second), "r"(number), [child] "r"(child), [run] "r"(run_child)
                   : "x30", "memory", "cc");
  long result = first;
#endif
  close(cgroup);
  child->born_in_cgroup = result > 0;
  return result;
}

static long start_anywhere(struct child *child) {
  pid_t pid = vfork();
  if (pid == 0) run_child(child);
  return checked(pid);
}

/*
 * Only as a job. Starts a program in a session of its own, so that it outlives us, and in `namespace` unless that is
 * -1. `descriptors` become its 0, 1, 2 and so on; -1 stands for /dev/null. Unless `plan` is empty, it is jailed
 * in `cwd` as `user`. Returns its PID.
 */
EXPORT long shim_spawn(char *packed_argv, char *packed_env, const char *cwd, long namespace, const int *descriptors,
                       long count, const char *plan, long user) {
  if (count > MAX_DESCRIPTORS) return -EINVAL;
  struct child child = {
      .cwd = cwd, .plan = plan, .descriptors = descriptors, .namespace = namespace, .count = count, .user = user};
  split(packed_argv, child.argv);
  split(packed_env, child.env);
  long pid = start_in_cgroup(&child);
  if (pid < 0) pid = start_anywhere(&child);
  if (pid < 0 || !child.error) return pid;
  waitpid(pid, NULL, 0);
  return -child.error;
}

/* Only as a job. Returns once something listens at `path`; -ESRCH if the process `pid` ends first, or -ETIMEDOUT. */
EXPORT long shim_await_listener(const char *path, long pid, long milliseconds) {
  struct sockaddr_un peer = {.sun_family = AF_UNIX};
  if (strlen(path) >= sizeof peer.sun_path) return -ENAMETOOLONG;
  strcpy(peer.sun_path, path);
  struct pollfd process = {.fd = syscall(SYS_pidfd_open, pid, 0), .events = POLLIN};
  if (process.fd < 0) return -errno;
  int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
  if (fd < 0) return fail_closing(process.fd);
  long result = 0;
  /* The longer it has taken, the busier the host, and the less often it is worth looking. */
  for (long waited = 0; result == 0 && connect(fd, &peer, sizeof peer) < 0; waited += 1 + waited / 8) {
    if (waited > milliseconds) result = -ETIMEDOUT;
    else if (poll(&process, 1, 1 + waited / 8) > 0) result = -ESRCH;
  }
  close(fd);
  close(process.fd);
  return result;
}

/* Only as a job. Blocks SIGPIPE in one thread of another process, which stops for a moment. */
EXPORT long shim_block_sigpipe(long thread) {
  int status;
  uint64_t mask;
  /* After a failure, the end of this job's thread lets the other go. */
  if (ptrace(PTRACE_SEIZE, thread, 0, 0) < 0 || ptrace(PTRACE_INTERRUPT, thread, 0, 0) < 0) return -errno;
  if (waitpid(thread, &status, __WALL) < 0 || ptrace(PTRACE_GETSIGMASK, thread, sizeof mask, &mask) < 0) return -errno;
  mask |= 1ull << (SIGPIPE - 1);
  if (ptrace(PTRACE_SETSIGMASK, thread, sizeof mask, &mask) < 0) return -errno;
  /* It may have stopped for a signal of its own instead, which it must still get. */
  long pending = status >> 16 == PTRACE_EVENT_STOP ? 0 : WSTOPSIG(status);
  return checked(ptrace(PTRACE_DETACH, thread, 0, pending));
}

EXPORT long shim_pidfd_open(long pid) { return checked(syscall(SYS_pidfd_open, pid, 0)); }

EXPORT long shim_pidfd_signal(long pidfd, long number) {
  return checked(syscall(SYS_pidfd_send_signal, pidfd, number, NULL, 0));
}

/* The exit code of a child that has ended, or 128 plus its signal. -ECHILD for another's child. */
EXPORT long shim_pidfd_reap(long pidfd) {
  siginfo_t info = {0};
  if (waitid((idtype_t)WAIT_FOR_PIDFD, pidfd, &info, WEXITED | WNOHANG) < 0) return -errno;
  return info.si_code == CLD_EXITED ? info.si_status : 128 + info.si_status;
}
