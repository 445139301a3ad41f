/*
 * aenv-ext4 DISK: applies one image layer, as records on stdin, to the ext4 in the file DISK.
 * That is the only file it opens: every path in a record is looked up inside the disk.
 */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "fail.h"
#include "folder.h"

static void receive(void *stream, void *buffer, size_t length) {
  if (fread(buffer, 1, length, stream) != length) fail(INTERNAL, "the records end early");
}

static void receive_text(char *text, size_t capacity, size_t length) {
  if (length >= capacity) fail(BAD_LAYER, "a name is longer than %zu bytes", capacity - 1);
  receive(stdin, text, length);
  text[length] = '\0';
}

static void receive_xattrs(ext2_ino_t number, const struct record *record) {
  for (uint32_t i = 0; i < record->xattr_count; i++) {
    struct xattr_record xattr;
    char name[XATTR_NAME_MAX + 1], value[BLOCK_BYTES];
    receive(stdin, &xattr, sizeof xattr);
    receive_text(name, sizeof name, xattr.name_length);
    if (xattr.value_length > sizeof value) check(EXT2_ET_EA_NO_SPACE, "set an xattr");
    receive(stdin, value, xattr.value_length);
    inode_set_xattr(number, name, value, xattr.value_length);
  }
}

struct place {
  char folder[PATH_MAX];
  const char *name;
};

static void split(const char *path, struct place *place) {
  const char *slash = strrchr(path, '/');
  place->name = slash ? slash + 1 : path;
  *(char *)mempcpy(place->folder, path, place->name - path) = '\0';
}

static int type_of(uint32_t mode) {
  switch (mode & LINUX_S_IFMT) {
  case LINUX_S_IFREG: return EXT2_FT_REG_FILE;
  case LINUX_S_IFDIR: return EXT2_FT_DIR;
  case LINUX_S_IFLNK: return EXT2_FT_SYMLINK;
  case LINUX_S_IFCHR: return EXT2_FT_CHRDEV;
  case LINUX_S_IFBLK: return EXT2_FT_BLKDEV;
  case LINUX_S_IFIFO: return EXT2_FT_FIFO;
  default: fail(INTERNAL, "unknown file type %o", mode);
  }
}

static void create(const struct record *record, const struct place *place, const char *target) {
  int type = type_of(record->mode);
  struct node *folder = tree_enter(place->folder, record);
  struct node *old = *place->name ? tree_find(folder, place->name) : folder;
  /* A folder over a folder keeps what is in it. Anything else takes the old one's place. */
  if (old && old->type == EXT2_FT_DIR && type == EXT2_FT_DIR) {
    tree_claim(old);
    inode_restamp(old->inode, record);
    receive_xattrs(old->inode, record);
    return;
  }
  if (!*place->name) fail(BAD_LAYER, "the root must be a folder");

  union inode inode;
  ext2_ino_t number = inode_new(record, &inode);
  inode_write(number, &inode);
  tree_put(folder, place->name, number, type);
  receive_xattrs(number, record);
  inode_read(number, &inode);
  if (type == EXT2_FT_REG_FILE) disk_write_content(number, &inode, record->size, receive, stdin);
  if (type == EXT2_FT_SYMLINK) inode_set_target(number, &inode, target);
  inode_write(number, &inode);
}

static void hard_link(const struct record *record, const struct place *place, const char *target) {
  if (!*place->name) fail(BAD_LAYER, "the root must be a folder");
  struct node *folder = tree_enter(place->folder, record);
  struct place source;
  split(target, &source);
  struct node *source_folder = tree_enter(source.folder, NULL);
  struct node *original = source_folder ? tree_find(source_folder, source.name) : NULL;
  if (!original || original->type == EXT2_FT_DIR)
    fail(BAD_LAYER, "it is a hard link to /%.200s, which is %s", target, original ? "a folder" : "not in the image");
  /* Counted first, as the name that the link replaces may be the original's last. */
  inode_add_link(original->inode);
  tree_put(folder, place->name, original->inode, original->type);
}

static void whiteout(const struct place *place) {
  struct node *folder = tree_enter_lower(place->folder);
  struct node *node = folder ? tree_find(folder, place->name) : NULL;
  if (node) tree_whiteout(node);
}

static void make_opaque(const struct place *place) {
  struct node *folder = tree_enter_lower(place->folder);
  if (folder) tree_hide_lower(folder);
}

static bool apply_next(void) {
  static char path[PATH_MAX], target[PATH_MAX];
  struct record record;
  struct place place;
  fail_about(NULL);
  receive(stdin, &record, sizeof record);
  receive_text(path, sizeof path, record.path_length);
  receive_text(target, sizeof target, record.target_length);
  if (record.action == END) return false;

  fail_about(path);
  split(path, &place);
  switch (record.action) {
  case CREATE: create(&record, &place, target); break;
  case LINK: hard_link(&record, &place, target); break;
  case WHITEOUT: whiteout(&place); break;
  case OPAQUE: make_opaque(&place); break;
  default: fail(INTERNAL, "unknown action %u", record.action);
  }
  return true;
}

int main(int argc, char **argv) {
  static char input[1 << 18];
  if (argc != 2) fail(INTERNAL, "usage: aenv-ext4 DISK < RECORDS");
  setvbuf(stdin, input, _IOFBF, sizeof input);
  disk_open(argv[1]);
  while (apply_next()) continue;
  folder_save(tree_root());
  disk_close();
  return 0;
}
