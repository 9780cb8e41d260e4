/* What a store needs to know of the file system under it. */
#pragma once

#include <stdint.h>
#include <sys/stat.h>

#include "base/diag.h"

typedef enum {
    REACH_LOCAL,   /* one kernel has it at a time */
    REACH_UNKNOWN, /* such as 9p and FUSE, which may lead to a host's disk or to a cluster */
    REACH_NETWORK,
} file_system_reach;

typedef struct {
    file_system_reach reach;
    const char *name;    /* for REACH_NETWORK */
    uint64_t free_bytes; /* UINT64_MAX if it does not say */
} file_system;

file_system file_system_of(const char *path);

/* ERR_BAD_INPUT on a network's. `what` is to be kept there, such as "store". */
status refuse_network_file_system(const char *path, const char *what, diag *err);

/* A file that a writer has open must stay the one that its path names. Call the first once it is
 * open. The second is then ERR_UNAVAILABLE whenever the path leads to another file, or to none. */
status open_file_note(const char *path, const char *what, struct stat *out, diag *err);
status open_file_check(const char *path, const char *what, const struct stat *noted, diag *err);
