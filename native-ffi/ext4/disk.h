/* The open filesystem, and the contents of its inodes. */
#pragma once

#include <ext2fs/ext2fs.h>
#include <stdint.h>

enum { BLOCK_BYTES = 4096, INODE_BYTES = 256 };

union inode {
  struct ext2_inode base;
  struct ext2_inode_large large;
  char bytes[INODE_BYTES];
};

/* Fills `buffer` with the next `length` bytes of some content. */
typedef void content_source(void *context, void *buffer, size_t length);

extern ext2_filsys fs;

void disk_open(const char *path);
void disk_close(void);

/* Gives an inode without blocks its content, in as few extents as the free space allows. The caller saves the inode. */
void disk_write_content(ext2_ino_t number, union inode *inode, uint64_t size, content_source *source, void *context);
void disk_write_bytes(ext2_ino_t number, union inode *inode, const void *bytes, size_t size);
/* Content is held back to be written in long runs. Call this before reading or freeing any that this run wrote. */
void disk_flush_content(void);
