/* Wakes the JavaScript event loop, through a socket, when a job finishes or a descriptor becomes ready. */
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/epoll.h>

#include "shim.h"

#define JOB_ARGUMENTS 8

struct completion {
  int64_t token, result;
};

typedef long job_function(long, long, long, long, long, long, long, long);

struct job {
  job_function *run;
  long arguments[JOB_ARGUMENTS];
  long notify, token;
};

static void complete(int notify, int64_t token, int64_t result) {
  struct completion completion = {token, result};
  while (write(notify, &completion, sizeof completion) < 0 && errno == EINTR) continue;
}

static void *run_job(void *argument) {
  struct job job = *(struct job *)argument;
  free(argument);
  const long *a = job.arguments;
  complete(job.notify, job.token, job.run(a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7]));
  return NULL;
}

/* Each job gets a new thread, so it may block for long or change namespace without affecting another. */
EXPORT long shim_submit(long notify, long token, job_function *run, const long *arguments) {
  struct job *job = malloc(sizeof *job);
  if (!job) return -ENOMEM;
  *job = (struct job){.run = run, .notify = notify, .token = token};
  for (int i = 0; i < JOB_ARGUMENTS; i++) job->arguments[i] = arguments[i];

  sigset_t all;
  sigfillset(&all);
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
  pthread_attr_setstacksize(&attributes, 256 << 10);
  pthread_attr_setsigmask_np(&attributes, &all);
  pthread_t thread;
  int error = pthread_create(&thread, &attributes, run_job, job);
  pthread_attr_destroy(&attributes);
  if (error) free(job);
  return -error;
}

EXPORT long shim_epoll_create(void) { return checked(epoll_create1(EPOLL_CLOEXEC)); }

/* Asks for one completion with `token` when `fd` can be read, or with `writable` when it can be written. */
EXPORT long shim_epoll_arm(long epoll, long fd, long writable, long token) {
  struct epoll_event event = {.events = (writable ? EPOLLOUT : EPOLLIN) | EPOLLONESHOT, .data.u64 = token};
  if (epoll_ctl(epoll, EPOLL_CTL_MOD, fd, &event) == 0) return 0;
  return checked(epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &event));
}

/* A job that lasts as long as the process. */
EXPORT long shim_epoll_forward(long epoll, long notify) {
  for (struct epoll_event events[64];;) {
    int count = epoll_wait(epoll, events, 64, -1);
    if (count < 0 && errno != EINTR) return -errno;
    for (int i = 0; i < count; i++) complete(notify, events[i].data.u64, events[i].events);
  }
}
