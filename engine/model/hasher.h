/* The SHA-256 of one long stream, which may be computed on a thread of its own. Nothing can share
 * that work, so the thread does nothing else. */
#pragma once

#include "base/hash.h"

typedef struct hasher hasher;

/* Unless it is `apart`, or if no thread can start, the caller's does the work. */
hasher *hasher_begin(bool apart);
/* The caller may change the bytes afterwards: a thread hashes a private copy. */
void hasher_add(hasher *h, const void *bytes, size_t n);
digest hasher_end(hasher *h); /* frees it */
