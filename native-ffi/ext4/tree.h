/*
 * The names in the filesystem. libext2fs scans a whole folder for each name that it looks up or adds, so folders are
 * read into memory when first entered, changed there, and written once at the end.
 */
#pragma once

#include <stdbool.h>

#include "inode.h"

/* What this layer has to do with a name. A whiteout spares whatever the layer itself brought. */
enum origin {
  LOWER,
  /* A folder from a lower layer that this layer put something in. */
  ENTERED,
  THIS_LAYER,
};

struct node {
  const char *name;
  struct node *parent;
  ext2_ino_t inode;
  /* An EXT2_FT_ value. */
  int type;
  enum origin origin;

  /* The rest is for folders. `children` is a tsearch tree. */
  void *children;
  size_t child_count;
  unsigned depth;
  bool loaded, changed, lower_hidden;
};

struct node *tree_root(void);
struct node *tree_find(struct node *folder, const char *name);
/* The children, in the order of their names and ending in NULL. The caller frees the list. */
struct node **tree_children(struct node *folder);

/* Names an inode of this layer, in place of whatever had the name. */
struct node *tree_put(struct node *folder, const char *name, ext2_ino_t inode, int type);
/* Records that this layer describes the node. */
void tree_claim(struct node *node);
/* Removes what lower layers have at this node and below it. */
void tree_whiteout(struct node *node);
/* Removes what lower layers have below this folder. */
void tree_hide_lower(struct node *folder);

/*
 * Follows `path` to a folder as if the image were the root, so no symlink leads out of it. For an entry that is being
 * added, it makes the folders that are missing. Without one, it returns NULL instead.
 */
struct node *tree_enter(const char *path, const struct record *adding);
/* The same for a whiteout, whose path means what it meant in the lower layers: it follows no symlink of this one. */
struct node *tree_enter_lower(const char *path);
