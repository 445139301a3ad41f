#include "inode.h"

#include <string.h>
#include <sys/param.h>

#include "fail.h"

/* ext4 keeps signed 32-bit seconds, and two more bits to reach past 2038. */
#define LATEST_SECOND (INT32_MAX + (3LL << 32))

void inode_read(ext2_ino_t number, union inode *inode) {
  check(ext2fs_read_inode_full(fs, number, &inode->base, sizeof *inode), "read an inode");
}

void inode_write(ext2_ino_t number, union inode *inode) {
  check(ext2fs_write_inode_full(fs, number, &inode->base, sizeof *inode), "write an inode");
}

static void stamp(struct ext2_inode_large *inode, const struct record *record) {
  inode->i_extra_isize = sizeof *inode - EXT2_GOOD_OLD_INODE_SIZE;
  inode->i_mode = LINUX_S_ISLNK(record->mode) ? LINUX_S_IFLNK | 0777 : record->mode;
  inode->i_uid = record->uid;
  inode->i_gid = record->gid;
  ext2fs_set_i_uid_high(*inode, record->uid >> 16);
  ext2fs_set_i_gid_high(*inode, record->gid >> 16);

  int64_t seconds = MIN(MAX(record->seconds, INT32_MIN), LATEST_SECOND);
  uint32_t extra = record->nanoseconds << EXT4_EPOCH_BITS | ((seconds - (int32_t)seconds) >> 32 & EXT4_EPOCH_MASK);
  inode->i_atime = inode->i_ctime = inode->i_mtime = inode->i_crtime = seconds;
  inode->i_atime_extra = inode->i_ctime_extra = inode->i_mtime_extra = inode->i_crtime_extra = extra;
}

ext2_ino_t inode_new(const struct record *record, union inode *inode) {
  /* Searching from the last one packs inodes densely, which keeps the layer small and the table's block cached. */
  static ext2_ino_t latest = EXT2_ROOT_INO;
  check(ext2fs_new_inode(fs, latest, record->mode, NULL, &latest), "find a free inode");
  ext2fs_inode_alloc_stats2(fs, latest, +1, LINUX_S_ISDIR(record->mode));

  memset(inode, 0, sizeof *inode);
  stamp(&inode->large, record);
  inode->base.i_links_count = 1;
  /* Device numbers have two encodings, and the kernel uses the short one where it fits. */
  if (record->major < 256 && record->minor < 256) inode->base.i_block[0] = record->major << 8 | record->minor;
  else inode->base.i_block[1] = (record->minor & 0xff) | record->major << 8 | (record->minor & ~0xffu) << 12;
  return latest;
}

void inode_restamp(ext2_ino_t number, const struct record *record) {
  union inode inode;
  inode_read(number, &inode);
  check(ext2fs_free_ext_attr(fs, number, &inode.large), "free xattrs");
  memset(inode.bytes + sizeof inode.large, 0, sizeof inode - sizeof inode.large);
  stamp(&inode.large, record);
  inode_write(number, &inode);
}

void inode_set_xattr(ext2_ino_t number, const char *name, const void *value, size_t length) {
  struct ext2_xattr_handle *xattrs;
  check(ext2fs_xattrs_open(fs, number, &xattrs), "open xattrs");
  check(ext2fs_xattrs_read(xattrs), "read xattrs");
  check(ext2fs_xattr_set(xattrs, name, value, length), "set an xattr");
  check(ext2fs_xattrs_close(&xattrs), "close xattrs");
}

void inode_set_target(ext2_ino_t number, union inode *inode, const char *target) {
  size_t length = strlen(target);
  if (!length) fail(BAD_LAYER, "the symlink has no target");
  if (length < sizeof inode->base.i_block) {
    memcpy(inode->base.i_block, target, length);
    inode->base.i_size = length;
  } else {
    disk_write_bytes(number, inode, target, length);
  }
}

char *inode_target(ext2_ino_t number) {
  union inode inode;
  inode_read(number, &inode);
  char *target = allocate(BLOCK_BYTES + 1);
  if (ext2fs_is_fast_symlink(&inode.base)) return memcpy(target, inode.base.i_block, inode.base.i_size);
  blk64_t block;
  disk_flush_content();
  check(ext2fs_bmap2(fs, number, &inode.base, NULL, 0, 0, NULL, &block), "read a symlink");
  check(io_channel_read_blk64(fs->io, block, 1, target), "read a symlink");
  return target;
}

void inode_add_link(ext2_ino_t number) {
  union inode inode;
  inode_read(number, &inode);
  if (inode.base.i_links_count++ >= EXT2_LINK_MAX) fail(BAD_LAYER, "ext4 allows %d links to a file", EXT2_LINK_MAX);
  inode_write(number, &inode);
}

void inode_free_content(ext2_ino_t number, union inode *inode) {
  /* A short symlink or a device keeps something else in place of a block map, and a new folder has none yet. */
  if (inode->base.i_flags & EXT4_EXTENTS_FL) check(ext2fs_punch(fs, number, &inode->base, NULL, 0, ~0ULL), "free blocks");
}

void inode_drop_link(ext2_ino_t number) {
  union inode inode;
  inode_read(number, &inode);
  int is_folder = LINUX_S_ISDIR(inode.base.i_mode);
  if (is_folder || --inode.base.i_links_count == 0) {
    inode_free_content(number, &inode);
    check(ext2fs_free_ext_attr(fs, number, &inode.large), "free xattrs");
    ext2fs_inode_alloc_stats2(fs, number, -1, is_folder);
    memset(&inode, 0, sizeof inode);
  }
  inode_write(number, &inode);
}
