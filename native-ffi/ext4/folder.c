#include "folder.h"

#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "fail.h"

/* An entry is a header and a name, padded to four bytes. */
#define ENTRY_BYTES(name_length) ((offsetof(struct ext2_dir_entry_2, name) + (name_length) + 3) / 4 * 4)

enum {
  /* An index hides behind ordinary entries: in its root `.` and `..`, in an inner node an unused one. */
  ROOT_INFO_OFFSET = ENTRY_BYTES(1) + ENTRY_BYTES(2),
  ROOT_SLOTS_OFFSET = ROOT_INFO_OFFSET + sizeof(struct ext2_dx_root_info),
  NODE_SLOTS_OFFSET = ENTRY_BYTES(0),
  ROOT_SLOTS = (BLOCK_BYTES - ROOT_SLOTS_OFFSET) / sizeof(struct ext2_dx_entry),
  NODE_SLOTS = (BLOCK_BYTES - NODE_SLOTS_OFFSET) / sizeof(struct ext2_dx_entry),
  LONGEST_ENTRY = ENTRY_BYTES(EXT2_NAME_LEN),
  /* From a hash version to its variant for hosts whose `char` is unsigned. */
  UNSIGNED_HASH_STEP = EXT2_HASH_LEGACY_UNSIGNED - EXT2_HASH_LEGACY,
};

/* A folder's blocks as they fill up. */
struct layout {
  char *bytes;
  size_t blocks, used;
};

struct hashed {
  ext2_dirhash_t hash;
  const struct node *node;
};

static size_t entry_bytes(const char *name) { return ENTRY_BYTES(strlen(name)); }

static char *start_block(struct layout *layout) {
  layout->used = 0;
  return layout->bytes + layout->blocks++ * BLOCK_BYTES;
}

/* The last entry of a block spans what is left of it. */
static void append(struct layout *layout, const char *name, ext2_ino_t inode, int type, bool is_last) {
  char *at = layout->bytes + (layout->blocks - 1) * BLOCK_BYTES + layout->used;
  struct ext2_dir_entry_2 *entry = (struct ext2_dir_entry_2 *)at;
  entry->inode = inode;
  entry->rec_len = is_last ? BLOCK_BYTES - layout->used : entry_bytes(name);
  entry->name_len = strlen(name);
  entry->file_type = type;
  memcpy(entry->name, name, entry->name_len);
  layout->used += entry->rec_len;
}

static void start_folder(struct layout *layout, const struct node *folder, bool dots_only) {
  start_block(layout);
  append(layout, ".", folder->inode, EXT2_FT_DIR, false);
  append(layout, "..", folder->parent->inode, EXT2_FT_DIR, dots_only);
}

static void lay_out_plain(struct layout *layout, const struct node *folder, struct node **children) {
  start_folder(layout, folder, !*children);
  for (struct node **child = children; *child; child++)
    append(layout, (*child)->name, (*child)->inode, (*child)->type, !child[1]);
}

static int by_hash(const void *left, const void *right) {
  const struct hashed *a = left, *b = right;
  return a->hash != b->hash ? (a->hash < b->hash ? -1 : 1) : strcmp(a->node->name, b->node->name);
}

static struct hashed *sorted_by_hash(struct node **children, size_t count) {
  int version = fs->super->s_def_hash_version;
  if (fs->super->s_flags & EXT2_FLAGS_UNSIGNED_HASH) version += UNSIGNED_HASH_STEP;
  struct hashed *entries = allocate(count * sizeof *entries);
  for (size_t i = 0; i < count; i++) {
    const char *name = children[i]->name;
    entries[i].node = children[i];
    check(ext2fs_dirhash(version, name, strlen(name), fs->super->s_hash_seed, &entries[i].hash, NULL), "hash a name");
  }
  qsort(entries, count, sizeof *entries, by_hash);
  return entries;
}

/* Returns how many leaves it made, and a slot that points to each. */
static size_t lay_out_leaves(struct layout *layout, struct node **children, size_t count, struct ext2_dx_entry *slots) {
  struct hashed *entries = sorted_by_hash(children, count);
  size_t leaves = 0;
  for (size_t i = 0; i < count; i++) {
    const struct node *node = entries[i].node;
    if (layout->used == BLOCK_BYTES) {
      /* The low bit says that names with this hash began in the leaf before. */
      bool continued = i && entries[i - 1].hash == entries[i].hash;
      slots[leaves++] = (struct ext2_dx_entry){.hash = entries[i].hash | continued, .block = layout->blocks};
      start_block(layout);
    }
    bool is_last =
        i + 1 == count || layout->used + entry_bytes(node->name) + entry_bytes(entries[i + 1].node->name) > BLOCK_BYTES;
    append(layout, node->name, node->inode, node->type, is_last);
  }
  free(entries);
  return leaves;
}

/* The first slot needs no hash, and holds the count in its place. */
static void write_slots(char *at, const struct ext2_dx_entry *slots, size_t count, size_t limit) {
  memcpy(at, slots, count * sizeof *slots);
  memcpy(at, &(struct ext2_dx_countlimit){.limit = limit, .count = count}, sizeof(struct ext2_dx_countlimit));
}

static void lay_out_indexed(struct layout *layout, const struct node *folder, struct node **children) {
  struct ext2_dx_entry *slots = allocate(folder->child_count * sizeof *slots);
  start_folder(layout, folder, true);
  size_t count = lay_out_leaves(layout, children, folder->child_count, slots);
  struct ext2_dx_root_info info = {.hash_version = fs->super->s_def_hash_version, .info_length = sizeof info};
  if (count > ROOT_SLOTS) {
    size_t nodes = 0;
    for (size_t first = 0; first < count; first += NODE_SLOTS) {
      struct ext2_dx_entry slot = {.hash = slots[first].hash, .block = layout->blocks};
      char *block = start_block(layout);
      append(layout, "", 0, EXT2_FT_UNKNOWN, true);
      write_slots(block + NODE_SLOTS_OFFSET, slots + first, MIN(count - first, NODE_SLOTS), NODE_SLOTS);
      slots[nodes++] = slot;
    }
    if (nodes > ROOT_SLOTS) fail(BAD_LAYER, "a folder has more entries than ext4 can index");
    count = nodes;
    info.indirect_levels = 1;
  }
  memcpy(layout->bytes + ROOT_INFO_OFFSET, &info, sizeof info);
  write_slots(layout->bytes + ROOT_SLOTS_OFFSET, slots, count, ROOT_SLOTS);
  free(slots);
}

static void rewrite(const struct node *folder, struct node **children) {
  size_t bytes = ROOT_INFO_OFFSET, links = 2;
  for (struct node **child = children; *child; child++) {
    bytes += entry_bytes((*child)->name);
    links += (*child)->type == EXT2_FT_DIR;
  }
  bool indexed = bytes > BLOCK_BYTES;
  size_t most_leaves = howmany(bytes, BLOCK_BYTES - LONGEST_ENTRY);
  struct layout layout = {.bytes = allocate((1 + most_leaves + howmany(most_leaves, NODE_SLOTS)) * BLOCK_BYTES)};
  (indexed ? lay_out_indexed : lay_out_plain)(&layout, folder, children);

  union inode inode;
  inode_read(folder->inode, &inode);
  inode_free_content(folder->inode, &inode);
  inode.base.i_flags = indexed ? inode.base.i_flags | EXT2_INDEX_FL : inode.base.i_flags & ~EXT2_INDEX_FL;
  /* One stands for "too many to count". */
  inode.base.i_links_count = links > EXT2_LINK_MAX ? 1 : links;
  disk_write_bytes(folder->inode, &inode, layout.bytes, layout.blocks * BLOCK_BYTES);
  inode_write(folder->inode, &inode);
  free(layout.bytes);
}

void folder_save(struct node *folder) {
  if (!folder->loaded) return;
  struct node **children = tree_children(folder);
  if (folder->changed) rewrite(folder, children);
  for (struct node **child = children; *child; child++) folder_save(*child);
  free(children);
}
