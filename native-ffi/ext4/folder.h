#pragma once

#include "tree.h"

/* Writes every changed folder from this one down. One that outgrows a block gets a hash index, as in the kernel. */
void folder_save(struct node *folder);
