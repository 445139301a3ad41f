#pragma once

#include "disk.h"
#include "record.h"

void inode_read(ext2_ino_t number, union inode *inode);
void inode_write(ext2_ino_t number, union inode *inode);

/* Takes a free inode and fills in `inode` from the record, with one link and no content. The caller saves it. */
ext2_ino_t inode_new(const struct record *record, union inode *inode);
/* Replaces the mode, owner and times with the record's, and drops all xattrs. */
void inode_restamp(ext2_ino_t number, const struct record *record);
void inode_set_xattr(ext2_ino_t number, const char *name, const void *value, size_t length);

void inode_set_target(ext2_ino_t number, union inode *inode, const char *target);
/* A symlink's target, which the caller frees. */
char *inode_target(ext2_ino_t number);

void inode_add_link(ext2_ino_t number);
/* Frees the inode with its last link. A folder has only the one. */
void inode_drop_link(ext2_ino_t number);
void inode_free_content(ext2_ino_t number, union inode *inode);
