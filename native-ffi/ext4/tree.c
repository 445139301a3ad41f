#include "tree.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "fail.h"

enum {
  MAX_SYMLINKS = 40,
  /* Bounds every recursion here. No path that Linux accepts is deeper. */
  MAX_DEPTH = 2048,
};

static struct node root = {.name = "", .parent = &root, .inode = EXT2_ROOT_INO, .type = EXT2_FT_DIR, .origin = ENTERED};

struct node *tree_root(void) { return &root; }

static int by_name(const void *a, const void *b) {
  return strcmp(((const struct node *)a)->name, ((const struct node *)b)->name);
}

static struct node *attach(struct node *folder, const char *name, size_t length, ext2_ino_t inode, int type) {
  struct node *node = allocate(sizeof *node + length + 1);
  *node = (struct node){.parent = folder, .inode = inode, .type = type, .depth = folder->depth + 1};
  node->name = memcpy(node + 1, name, length);
  if (!tsearch(node, &folder->children, by_name)) fail(INTERNAL, "out of memory");
  folder->child_count++;
  return node;
}

static int load_entry(ext2_ino_t number, int kind, struct ext2_dir_entry *entry, int offset, int size, char *block,
                      void *folder) {
  (void)number, (void)offset, (void)size, (void)block;
  if (kind != DIRENT_DOT_FILE && kind != DIRENT_DOT_DOT_FILE)
    attach(folder, entry->name, ext2fs_dirent_name_len(entry), entry->inode, ext2fs_dirent_file_type(entry));
  return 0;
}

static void load(struct node *folder) {
  if (folder->loaded) return;
  folder->loaded = true;
  check(ext2fs_dir_iterate2(fs, folder->inode, 0, NULL, load_entry, folder), "read a folder");
}

struct node *tree_find(struct node *folder, const char *name) {
  load(folder);
  struct node **found = tfind(&(struct node){.name = name}, &folder->children, by_name);
  return found ? *found : NULL;
}

static void collect(const void *slot, VISIT visit, void *context) {
  struct node ***next = context;
  if (visit == postorder || visit == leaf) *(*next)++ = *(struct node *const *)slot;
}

struct node **tree_children(struct node *folder) {
  load(folder);
  struct node **children = allocate((folder->child_count + 1) * sizeof *children), **next = children;
  twalk_r(folder->children, collect, &next);
  return children;
}

static void for_each_child(struct node *folder, void (*visit)(struct node *)) {
  struct node **children = tree_children(folder);
  for (struct node **child = children; *child; child++) visit(*child);
  free(children);
}

static void remove_node(struct node *node) {
  if (node->type == EXT2_FT_DIR) for_each_child(node, remove_node);
  else if (node->origin == THIS_LAYER) disk_flush_content();
  inode_drop_link(node->inode);
  tdelete(node, &node->parent->children, by_name);
  node->parent->child_count--;
  node->parent->changed = true;
  free(node);
}

void tree_claim(struct node *node) {
  node->origin = THIS_LAYER;
  for (struct node *above = node->parent; above->origin == LOWER; above = above->parent) above->origin = ENTERED;
}

struct node *tree_put(struct node *folder, const char *name, ext2_ino_t inode, int type) {
  if (strlen(name) > EXT2_NAME_LEN) fail(BAD_LAYER, "a name is longer than %d bytes", EXT2_NAME_LEN);
  if (folder->depth >= MAX_DEPTH) fail(BAD_LAYER, "folders nest more than %d deep", MAX_DEPTH);
  struct node *old = tree_find(folder, name);
  if (old) remove_node(old);
  struct node *node = attach(folder, name, strlen(name), inode, type);
  node->loaded = node->changed = node->lower_hidden = type == EXT2_FT_DIR;
  folder->changed = true;
  tree_claim(node);
  return node;
}

/* How a folder looks when the layer has entries in it but none for it. */
static struct record implied_folder(int64_t seconds) {
  return (struct record){.mode = LINUX_S_IFDIR | 0755, .seconds = seconds};
}

void tree_whiteout(struct node *node) {
  /* It belongs to the filesystem rather than to any layer, and e2fsck wants it. */
  if (node->parent == &root && node->type == EXT2_FT_DIR && !strcmp(node->name, "lost+found")) {
    tree_hide_lower(node);
  } else if (node->origin == LOWER) {
    remove_node(node);
  } else if (node->type == EXT2_FT_DIR) {
    /* Had the whiteout come first, this folder would have been made anew. */
    struct record implied = implied_folder(fs->now);
    if (node->origin == ENTERED) inode_restamp(node->inode, &implied);
    tree_hide_lower(node);
  }
}

void tree_hide_lower(struct node *folder) {
  if (!folder->lower_hidden) for_each_child(folder, tree_whiteout);
  folder->lower_hidden = true;
}

struct walk {
  const struct record *adding;
  bool lower_only;
  int symlinks;
};

static struct node *follow(struct walk *walk, struct node *folder, const char *path);

static struct node *step(struct walk *walk, struct node *folder, const char *name) {
  if (!strcmp(name, ".")) return folder;
  if (!strcmp(name, "..")) return folder->parent;
  struct node *node = tree_find(folder, name);
  if (node && node->type == EXT2_FT_DIR) return node;
  if (node && node->type == EXT2_FT_SYMLINK) {
    if (walk->lower_only && node->origin == THIS_LAYER) return NULL;
    if (++walk->symlinks > MAX_SYMLINKS) fail(BAD_LAYER, "its path has a loop of symlinks");
    char *target = inode_target(node->inode);
    node = follow(walk, folder, target);
    free(target);
    return node;
  }
  if (!walk->adding) return NULL;

  union inode inode;
  struct record implied = implied_folder(walk->adding->seconds);
  ext2_ino_t number = inode_new(&implied, &inode);
  inode_write(number, &inode);
  return tree_put(folder, name, number, EXT2_FT_DIR);
}

static struct node *follow(struct walk *walk, struct node *folder, const char *path) {
  if (*path == '/') folder = &root;
  char *names = strdupa(path), *rest;
  for (char *name = strtok_r(names, "/", &rest); name && folder; name = strtok_r(NULL, "/", &rest))
    folder = step(walk, folder, name);
  return folder;
}

struct node *tree_enter(const char *path, const struct record *adding) {
  return follow(&(struct walk){.adding = adding}, &root, path);
}

struct node *tree_enter_lower(const char *path) { return follow(&(struct walk){.lower_only = true}, &root, path); }
