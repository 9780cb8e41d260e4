/* API keys, from a file of names and keys (docs/reference/serving.md). Only their digests are kept,
 * and no message quotes one. Any thread may call. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "base/diag.h"

enum { API_KEYS_MAX_LISTED = 16 };

typedef struct api_keys api_keys;

/* Failure is ERR_BAD_INPUT, naming the line. */
status api_keys_open(const char *path, api_keys **out, diag *err);

/* Keys that come with no file and no names. Each is named for a slow hash of itself, so that it is
 * the same caller at every start, and never another key's. They are never read again. */
status api_keys_from_list(const char *const *keys, size_t n, api_keys **out, diag *err);

/* Whether there are keys, and none that a file would be refused for, as easy to guess. Accepts
 * NULL. */
bool api_keys_keep_strangers_out(const api_keys *k);

void api_keys_free(api_keys *k);

/* Whether the file has changed since it was read, but not since the last call: so it is not half
 * written. For the thread that reloads. */
bool api_keys_changed(api_keys *k);

/* Reads the file again. After a failure, the keys in force are those of the previous ones that it
 * still lists: none if it is gone, and all if it is there but cannot be read. One thread at a time
 * may call. */
status api_keys_reload(api_keys *k, diag *err);

/* How many are in force, which may be none. */
size_t api_keys_count(api_keys *k);

/* The name of `key`, which the caller frees, or NULL. Its time does not depend on which of the
 * keys, or how much of one, matches. */
char *api_keys_name_of(api_keys *k, const char *key);
