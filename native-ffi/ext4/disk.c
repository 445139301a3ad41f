#include "disk.h"

#include <string.h>
#include <sys/param.h>

#include "fail.h"

enum {
  RUN_BLOCKS = 1024,
  /* A file is split only into pieces of at least this many blocks, until the disk has no such gaps left. */
  MIN_PIECE_BLOCKS = 8192,
};

ext2_filsys fs;

/* The content of consecutive blocks, from many files, that waits to go out in one write. */
static struct {
  blk64_t start;
  size_t blocks;
  char bytes[RUN_BLOCKS * BLOCK_BYTES];
} run;

/* Allocation only moves forward, so files lie in the order of the layer, and no gap is searched twice. */
static blk64_t cursor;
static int filling_gaps;

void disk_open(const char *path) {
  initialize_ext2_error_table();
  /* With options given, even empty ones, a `?` in the path is not taken for their start. */
  check(ext2fs_open2(path, "", EXT2_FLAG_RW | EXT2_FLAG_64BITS, 0, 0, unix_io_manager, &fs), "open the disk");
  if (fs->blocksize != BLOCK_BYTES || EXT2_INODE_SIZE(fs->super) != INODE_BYTES ||
      ext2fs_has_feature_metadata_csum(fs->super))
    fail(INTERNAL, "the disk was not formatted by aenv");
  fs->default_bitmap_type = EXT2FS_BMAP64_RBTREE;
  /* The real time would make every conversion differ. */
  fs->now = fs->super->s_mkfs_time;
  check(ext2fs_read_bitmaps(fs), "read the bitmaps");
}

void disk_close(void) {
  disk_flush_content();
  ext2fs_mark_super_dirty(fs);
  check(ext2fs_close_free(&fs), "write to the disk");
}

void disk_flush_content(void) {
  if (run.blocks) check(io_channel_write_blk64(fs->io, run.start, run.blocks, run.bytes), "write to the disk");
  run.blocks = 0;
}

/* Takes between one and `wanted` consecutive blocks, and returns how many. */
static blk64_t take_blocks(blk64_t wanted, blk64_t *start) {
  blk64_t last = ext2fs_blocks_count(fs->super) - 1;
  for (int wrapped = 0;;) {
    if (cursor > last || ext2fs_find_first_zero_block_bitmap2(fs->block_map, cursor, last, start)) {
      if (wrapped++) check(EXT2_ET_BLOCK_ALLOC_FAIL, "find a free block");
      filling_gaps = 1;
      cursor = 0;
      continue;
    }
    blk64_t end = MIN(*start + wanted, last + 1), used;
    cursor = ext2fs_find_first_set_block_bitmap2(fs->block_map, *start, end - 1, &used) ? end : used;
    blk64_t count = cursor - *start;
    if (filling_gaps || count >= MIN(wanted, MIN_PIECE_BLOCKS)) {
      ext2fs_block_alloc_stats_range(fs, *start, count, +1);
      return count;
    }
  }
}

static void write_blocks(blk64_t block, uint64_t length, content_source *source, void *context) {
  while (length) {
    if (run.blocks == RUN_BLOCKS || run.start + run.blocks != block) disk_flush_content();
    if (!run.blocks) run.start = block;
    size_t bytes = MIN(length, (RUN_BLOCKS - run.blocks) * BLOCK_BYTES), blocks = howmany(bytes, BLOCK_BYTES);
    char *free_part = run.bytes + run.blocks * BLOCK_BYTES;
    source(context, free_part, bytes);
    memset(free_part + bytes, 0, blocks * BLOCK_BYTES - bytes);
    run.blocks += blocks;
    block += blocks;
    length -= bytes;
  }
}

void disk_write_content(ext2_ino_t number, union inode *inode, uint64_t size, content_source *source, void *context) {
  blk64_t blocks = howmany(size, BLOCK_BYTES);
  if (blocks > ext2fs_free_blocks_count(fs->super)) check(EXT2_ET_BLOCK_ALLOC_FAIL, "find free blocks");
  check(ext2fs_inode_size_set(fs, &inode->base, size), "set a size");

  /* Opening an all-zero block map starts an extent tree in it. */
  memset(inode->base.i_block, 0, sizeof inode->base.i_block);
  ext2_extent_handle_t extents;
  check(ext2fs_extent_open2(fs, number, &inode->base, &extents), "start an extent tree");
  for (blk64_t done = 0; done < blocks;) {
    struct ext2fs_extent extent = {.e_lblk = done};
    extent.e_len = take_blocks(MIN(blocks - done, EXT_INIT_MAX_LEN), &extent.e_pblk);
    uint64_t length = MIN((uint64_t)extent.e_len * BLOCK_BYTES, size - done * BLOCK_BYTES);
    write_blocks(extent.e_pblk, length, source, context);
    check(ext2fs_extent_insert(extents, done ? EXT2_EXTENT_INSERT_AFTER : 0, &extent), "add an extent");
    check(ext2fs_extent_fix_parents(extents), "add an extent");
    done += extent.e_len;
  }
  ext2fs_extent_free(extents);
  check(ext2fs_iblk_add_blocks(fs, &inode->base, blocks), "count blocks");
}

static void from_memory(void *context, void *buffer, size_t length) {
  const char **next = context;
  memcpy(buffer, *next, length);
  *next += length;
}

void disk_write_bytes(ext2_ino_t number, union inode *inode, const void *bytes, size_t size) {
  const char *next = bytes;
  disk_write_content(number, inode, size, from_memory, &next);
}
