/* Processes, held by pidfd so that a reused PID is never signalled. */
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "jail.h"
#include "shim.h"

#define MAX_STRINGS 512
#define MAX_DESCRIPTORS 16
#define WAIT_FOR_PIDFD 3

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
static void become(char **argv, char **env, const char *cwd, int namespace, const int *descriptors, int count,
                   const char *plan, uid_t user) {
  int moved[MAX_DESCRIPTORS];
  if (setsid() < 0 || chdir(cwd) < 0 || (namespace >= 0 && setns(namespace, CLONE_NEWNET) < 0)) return;
  for (int i = 0; i < count; i++) {
    int source = descriptors[i] < 0 ? open("/dev/null", O_RDWR) : descriptors[i];
    if ((moved[i] = fcntl(source, F_DUPFD, count)) < 0) return;
  }
  for (int i = 0; i < count; i++) dup2(moved[i], i);
  closefrom(count);
  if (*plan) confine(plan, user);
  for (int number = 1; number < NSIG; number++) signal(number, SIG_DFL);
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, NULL);
  execve(argv[0], argv, env);
}

/*
 * Only as a job. Starts a program in a session of its own, so that it outlives us, and in `namespace` unless that is
 * -1. `descriptors` become its 0, 1, 2 and so on; -1 stands for /dev/null. Unless `plan` is empty, it is jailed
 * in `cwd` as `user`. Returns its PID.
 */
EXPORT long shim_spawn(char *packed_argv, char *packed_env, const char *cwd, long namespace, const int *descriptors,
                       long count, const char *plan, long user) {
  char *argv[MAX_STRINGS], *env[MAX_STRINGS];
  if (count > MAX_DESCRIPTORS) return -EINVAL;
  split(packed_argv, argv);
  split(packed_env, env);
  volatile int error = 0;
  pid_t pid = vfork();
  if (pid == 0) {
    become(argv, env, cwd, namespace, descriptors, count, plan, user);
    error = errno;
    _exit(127);
  }
  if (pid < 0 || !error) return checked(pid);
  waitpid(pid, NULL, 0);
  return -error;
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
