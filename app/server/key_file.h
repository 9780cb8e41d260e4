/* The text of a file of API keys (docs/reference/serving.md). No message quotes a key. */
#pragma once

#include "base/diag.h"
#include "base/hash.h"
#include "base/mem.h"

enum {
    API_KEYS_MAX_FILE_BYTES = 4 << 20,
    API_KEYS_MAX = 10000,
    API_KEY_MIN_BYTES = 8,
    API_KEY_MAX_NAME = 128,
};

typedef struct {
    char name[API_KEY_MAX_NAME + 1];
    digest key;
    size_t line;
} named_key;

typedef VEC(named_key) key_list;

typedef struct {
    key_list keys;
    key_list misspelt; /* on bad lines that still begin with a name and a key */
    size_t n_bad;
    diag failure; /* the first */
} key_file;

/* Adds the lines of `text` to `r`, which starts as zeros, and goes on past bad ones. */
void key_file_parse(const char *path, span text, key_file *r);
void key_file_free(key_file *r); /* the contents */

/* Whether it has that key, on a good line or on a misspelt one with the same name. */
bool key_file_lists(const key_file *r, const named_key *old);

/* Of a key that comes alone: whether it is visible ASCII; and, if so, whether a file would be
 * refused for it, as easy to guess. */
bool key_is_printable(span key);
bool key_is_weak(span key);
