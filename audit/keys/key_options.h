/* Where the keys of encrypted content are: --content-key and --content-key-store. */
#pragma once

#include <stddef.h>

enum { KEY_OPTIONS_MAX = 32 };

/* A plain value that borrows its strings. All zeros is none. A writer takes one of each. */
typedef struct {
    const char *keys[KEY_OPTIONS_MAX], *folders[KEY_OPTIONS_MAX];
    size_t n_keys, n_folders;
} key_options;

#define KEY_FLAGS "--content-key and --content-key-store"
