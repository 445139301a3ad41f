#pragma once

#include <sys/types.h>

/* Confines the calling process to its working directory by a plan. On failure it says why on stderr, and exits. */
void confine(const char *plan, uid_t user);
