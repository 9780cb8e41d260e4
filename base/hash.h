/* SHA-256, tags under a secret key, and the text forms of bytes: hex and base64. */
#pragma once

#include <stdint.h>

#include "base/buf.h"
#include "base/must_check.h"

typedef struct {
    uint8_t bytes[32];
} digest;

/* Returned by value, so that `digest_hex(d).text` can be an argument. */
typedef struct {
    char text[72];
} digest_text;

digest sha256(span bytes);

typedef struct sha256_stream sha256_stream;
sha256_stream *sha256_begin(void);
void sha256_add(sha256_stream *stream, const void *bytes, size_t n);
digest sha256_end(sha256_stream *stream); /* frees the stream */

MUST_CHECK bool digest_equal(digest a, digest b);
digest_text digest_hex(digest d);   /* 64 lower-case digits */
digest_text digest_label(digest d); /* "sha256:" and those digits */
/* Reads either form. */
bool digest_parse(span text, digest *out);

/* GMAC, which is several times as fast as SHA-256, under a random key that never leaves memory.
 * Each message takes a number of its own. One thread at a time may use a key. */
typedef struct mac_key mac_key;
typedef struct {
    uint8_t bytes[16];
} mac_tag;
mac_key *mac_key_new(void);
void mac_key_free(mac_key *key);
mac_tag mac_of(mac_key *key, uint64_t number, span message); /* of under 2 GiB */
MUST_CHECK bool mac_equal(mac_tag a, mac_tag b);

void hex_encode(buf *out, span bytes);
void base64_encode(buf *out, span bytes); /* standard alphabet, padded */
/* Each appends, and then out->at is not NULL; or returns false, with `out`'s bytes as they were. */
bool hex_decode(buf *out, span text);
bool base64_decode(buf *out, span text);
