/* Folder watchers over inotify. One streams its events to the host; a buffered one keeps them until it is polled. */
#include <dirent.h>
#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/inotify.h>
#include <unistd.h>

#include "agent.h"
#include "list.h"

#define EVENTS (IN_CREATE | IN_MODIFY | IN_DELETE | IN_MOVE | IN_ATTRIB | IN_DELETE_SELF | IN_ONLYDIR)
#define MAX_BUFFERED (1u << 20)

struct watcher {
  uint32_t id;
  int inotify;
  /* The host's connection, or for a buffered watcher the eventfd that ends it. */
  int control;
  bool recursive, buffered, overflowed;
  char *root;
  /* Each watched folder's path below the root, with a final slash, by watch descriptor. */
  char **folders;
  int folder_count;
  struct buffer events;
  LIST_ENTRY(watcher) links;
};

static LIST_HEAD(, watcher) buffered;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static uint32_t last_id;

static void emit(struct watcher *watcher, uint32_t mask, const char *name) {
  struct buffer event = {0};
  put_u32(&event, mask);
  put_str(&event, name);
  if (!watcher->buffered) {
    send_buffer(watcher->control, FRAME_ITEM, &event);
    return;
  }
  pthread_mutex_lock(&lock);
  if (watcher->events.size < MAX_BUFFERED) put_raw(&watcher->events, event.data, event.size);
  else watcher->overflowed = true;
  pthread_mutex_unlock(&lock);
  free(event.data);
}

static bool remember(struct watcher *watcher, int descriptor, const char *folder) {
  if (descriptor >= watcher->folder_count) {
    int count = 2 * descriptor + 8;
    char **grown = realloc(watcher->folders, count * sizeof *grown);
    if (!grown) return false;
    memset(grown + watcher->folder_count, 0, (count - watcher->folder_count) * sizeof *grown);
    watcher->folders = grown;
    watcher->folder_count = count;
  }
  free(watcher->folders[descriptor]);
  return (watcher->folders[descriptor] = strdup(folder)) != NULL;
}

/* `announce` reports what is already inside: in a new folder, that appeared before it could be watched. */
static bool add_folder(struct watcher *watcher, const char *folder, bool announce) {
  char *path;
  if (asprintf(&path, "%s/%s", watcher->root, folder) < 0) return false;
  int descriptor = inotify_add_watch(watcher->inotify, path, EVENTS);
  bool added = descriptor >= 0 && remember(watcher, descriptor, folder);
  DIR *listing = added && watcher->recursive ? opendir(path) : NULL;
  free(path);
  for (struct dirent *item; added && listing && (item = readdir(listing));) {
    if (strcmp(item->d_name, ".") == 0 || strcmp(item->d_name, "..") == 0) continue;
    int length = asprintf(&path, "%s%s/", folder, item->d_name);
    if (length < 0) break;
    path[length - 1] = 0;
    if (announce) emit(watcher, IN_CREATE, path);
    path[length - 1] = '/';
    if (item->d_type == DT_DIR) added = add_folder(watcher, path, announce) || errno != ENOSPC;
    free(path);
  }
  if (listing) closedir(listing);
  return added;
}

static void report(struct watcher *watcher, const struct inotify_event *event) {
  if (event->mask & IN_Q_OVERFLOW) emit(watcher, IN_Q_OVERFLOW, "");
  const char *folder = event->wd >= 0 && event->wd < watcher->folder_count ? watcher->folders[event->wd] : NULL;
  /* What happens to an inner folder itself is reported by its parent. */
  if (!folder || event->mask & IN_IGNORED || (!event->len && *folder)) return;
  char name[PATH_MAX + NAME_MAX + 2];
  snprintf(name, sizeof name - 1, "%s%s", folder, event->len ? event->name : ".");
  emit(watcher, event->mask, name);
  if (watcher->recursive && event->mask & IN_ISDIR && event->mask & (IN_CREATE | IN_MOVED_TO))
    add_folder(watcher, strcat(name, "/"), event->mask & IN_CREATE);
}

static void destroy(struct watcher *watcher) {
  close(watcher->inotify);
  if (watcher->buffered) close(watcher->control);
  for (int i = 0; i < watcher->folder_count; i++) free(watcher->folders[i]);
  free(watcher->folders);
  free(watcher->events.data);
  free(watcher->root);
  free(watcher);
}

static void *watch(void *argument) {
  struct watcher *watcher = argument;
  struct pollfd watched[] = {{watcher->inotify, POLLIN, 0}, {watcher->control, POLLIN, 0}};
  _Alignas(struct inotify_event) char events[16384];
  while (poll(watched, 2, -1) < 0 || !watched[1].revents) {
    ssize_t size = read(watcher->inotify, events, sizeof events);
    for (ssize_t at = 0; at < size;) {
      const struct inotify_event *event = (struct inotify_event *)(events + at);
      report(watcher, event);
      at += sizeof *event + event->len;
    }
  }
  destroy(watcher);
  return NULL;
}

bool op_watch(int fd, struct message *request) {
  char *root = take_str(request);
  bool recursive = take_u32(request), buffer = take_u32(request);
  struct watcher *watcher = request->bad ? NULL : calloc(1, sizeof *watcher);
  if (!watcher) return send_malformed(fd);
  *watcher = (struct watcher){.recursive = recursive, .buffered = buffer, .root = strdup(root)};
  watcher->control = buffer ? eventfd(0, EFD_CLOEXEC) : fd;
  watcher->inotify = inotify_init1(IN_CLOEXEC | IN_NONBLOCK);
  bool ready = watcher->root && watcher->control >= 0 && watcher->inotify >= 0 && add_folder(watcher, "", false);
  if (!ready || (buffer && !start_thread(watch, watcher))) {
    int error = errno;
    destroy(watcher);
    return send_error(fd, error, "watch");
  }
  if (!buffer) {
    send_u32(fd, FRAME_OK, 0);
    watch(watcher);
    return false;
  }
  pthread_mutex_lock(&lock);
  uint32_t id = watcher->id = ++last_id;
  LIST_INSERT_HEAD(&buffered, watcher, links);
  pthread_mutex_unlock(&lock);
  return send_u32(fd, FRAME_OK, id);
}

/* Needs the lock. */
static struct watcher *find(uint32_t id) {
  struct watcher *watcher;
  LIST_FOREACH(watcher, &buffered, links) if (watcher->id == id) break;
  return watcher;
}

bool op_watch_poll(int fd, struct message *request) {
  struct buffer reply = {0};
  pthread_mutex_lock(&lock);
  struct watcher *watcher = find(take_u32(request));
  if (watcher) {
    put_str(&reply, watcher->root);
    put_raw(&reply, watcher->events.data, watcher->events.size);
    if (watcher->overflowed) {
      put_u32(&reply, IN_Q_OVERFLOW);
      put_str(&reply, "");
    }
    watcher->events.size = 0;
    watcher->overflowed = false;
  }
  pthread_mutex_unlock(&lock);
  return watcher ? send_buffer(fd, FRAME_OK, &reply) : send_error(fd, ENOENT, "watcher");
}

bool op_watch_close(int fd, struct message *request) {
  pthread_mutex_lock(&lock);
  struct watcher *watcher = find(take_u32(request));
  bool found = watcher != NULL;
  if (found) {
    LIST_REMOVE(watcher, links);
    eventfd_write(watcher->control, 1);
  }
  pthread_mutex_unlock(&lock);
  return found ? send_ok(fd) : send_error(fd, ENOENT, "watcher");
}
