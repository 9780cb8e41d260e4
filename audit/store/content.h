/* The forms in which an opening is stored: as it is, compressed, as a delta from an earlier one, or
 * encrypted (docs/spec/stored-content.md). Stored bytes say which they are. Encrypted ones say
 * whose key they need and hold no delta, so a copy of them can be read anywhere with a keyring.
 * Digests are always those of the opening itself.
 *
 * Any thread may call, but a keyring serves one at a time. */
#pragma once

#include "audit/keys/keyring.h"
#include "audit/record/opening.h"

enum {
    COMPRESSION_MIN_BYTES = 1024, /* a shorter opening gains too little */
    COMPRESSION_MAX_RATIO = 64,   /* so stored bytes bound what a reader allocates for them */
    DELTA_BASE_BYTES = 1 << 20,   /* the longest opening that may be a base */
};

/* Only these are compressed or encrypted. */
bool opening_is_erasable(const char *name);

/* An SQL condition: the column `bytes` is the opening itself, so it can be searched. */
#define SQL_OPENING_IS_PLAIN "CAST(substr(bytes, 1, 9) AS TEXT) = 'verbatim/'"

/* Fills the empty `out`, if the opening `name` is worth compressing. */
void content_compress(const char *name, span opening_bytes, buf *out);

/* Likewise, as a delta from `base`, which is the opening of that name in record `base_index`. */
void content_make_delta(const char *name, span opening_bytes, span base, uint64_t base_index,
                        buf *out);
bool content_is_delta(span stored, uint64_t *base_index);
/* Appends the opening. ERR_CHECK_FAILED if either is damaged. */
status content_apply_delta(span stored, span stored_base, const char *name, buf *out, diag *err);

/* Appends the encrypted form of an opening or of its compressed form. `table` names the key table,
 * which has `key` for `owner`. */
void content_encrypt(const char *table, const char *owner, const secret_key *key, span bytes,
                     buf *out);
bool content_is_encrypted(span stored);

/* Finds the key that stored bytes need, if any. ERR_UNAVAILABLE if it is not at hand. */
status content_find_key(keyring *ring, span stored, secret_key *out, bool *erased, diag *err);

/* Appends the opening, from any form but a delta. `key` is as that found it. ERR_CHECK_FAILED if
 * the bytes are damaged. */
status content_decode(span stored, const char *name, const secret_key *key, buf *out, diag *err);

/* Both of those. If the key was erased, *found is false and nothing is appended. */
status content_read(keyring *ring, span stored, const char *name, buf *out, bool *found, diag *err);

/* The length of the opening that content_read would give; 0 if it would give none. */
size_t content_size(keyring *ring, span stored);
