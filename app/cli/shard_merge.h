/* Joining the JSON reports of work that was done in shards. */
#pragma once

#include "service/options/shard.h"

enum { SHARD_MAX_REPORT_BYTES = 1 << 30 };

/* Reads the shards' reports into the array *parts, by index, and gives the rows of their member
 * `key` in the order of the whole list. A shard or a case that is missing or repeated is
 * ERR_CHECK_FAILED, and so are shards of different work. The caller owns both, in any event. */
status shard_merge(const char *const *paths, size_t n, const char *key, json_t **parts,
                   json_t **rows, diag *err);
