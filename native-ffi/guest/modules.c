/* A modprobe for the modules in the initramfs, from depmod's modules.dep and modules.alias. */
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "agent.h"

static char *read_index(const char *folder, const char *name) {
  char path[PATH_MAX];
  snprintf(path, sizeof path, "%s/%s", folder, name);
  return read_text(path);
}

static bool insert(const char *folder, const char *file) {
  char path[PATH_MAX];
  snprintf(path, sizeof path, "%s/%s", folder, file);
  int fd = open(path, O_RDONLY | O_CLOEXEC);
  bool loaded = syscall(SYS_finit_module, fd, "", 0) == 0 || errno == EEXIST;
  close(fd);
  return loaded;
}

/* Dashes and underscores are the same in a module's name. */
static bool is_file_of(const char *line, const char *name) {
  const char *file = line + strcspn(line, ":");
  while (file > line && file[-1] != '/') file--;
  for (; *name; name++, file++)
    if ((*name == '-' ? '_' : *name) != (*file == '-' ? '_' : *file)) return false;
  return strncmp(file, ".ko:", 4) == 0;
}

/* A line of modules.dep is "module: needed needed ...", to be loaded from right to left. */
static bool load_by_name(const char *folder, const char *name) {
  char *index = read_index(folder, "modules.dep"), *rest = index, *line;
  bool loaded = false;
  while ((line = strsep(&rest, "\n")) && !is_file_of(line, name)) continue;
  if (line) {
    for (char *space; (space = strrchr(line, ' ')); *space = 0) insert(folder, space + 1);
    line[strcspn(line, ":")] = 0;
    loaded = insert(folder, line);
  }
  free(index);
  return loaded;
}

bool load_module(const char *tools, const char *name) {
  struct utsname system;
  uname(&system);
  char folder[256], pattern[256], module[256];
  snprintf(folder, sizeof folder, "%s/lib/modules/%s", tools, system.release);
  if (load_by_name(folder, name)) return true;

  char *index = read_index(folder, "modules.alias"), *rest = index;
  bool loaded = false;
  for (char *line; (line = strsep(&rest, "\n"));)
    if (sscanf(line, "alias %255s %255s", pattern, module) == 2 && fnmatch(pattern, name, 0) == 0)
      loaded |= load_by_name(folder, module);
  free(index);
  return loaded;
}
