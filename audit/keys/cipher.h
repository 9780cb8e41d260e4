/* Secret keys: AES-256-GCM, AES key wrap (RFC 3394), and derivation. Any thread may call. */
#pragma once

#include <stdint.h>

#include "base/buf.h"
#include "base/must_check.h"

/* A plain value. Wipe it with secret_forget. */
typedef struct {
    uint8_t bytes[32];
} secret_key;

secret_key secret_new(void);
void secret_forget(secret_key *key);

/* HMAC-SHA-256 of `purpose`. */
secret_key secret_derive(const secret_key *from, span purpose);

typedef struct {
    char bytes[40];
} wrapped_key;

wrapped_key secret_wrap(const secret_key *under, const secret_key *key);
MUST_CHECK bool secret_unwrap(const secret_key *under, span wrapped, secret_key *out);

enum { CIPHER_NONCE_BYTES = 12, CIPHER_TAG_BYTES = 16 };

/* Each works in place on a box of under 2 GiB: a nonce, the text and a tag. The first fills in the
 * nonce and the tag. `bound` is authenticated, but not kept. */
void cipher_encrypt(const secret_key *key, span bound, char *box, size_t box_bytes);
MUST_CHECK bool cipher_decrypt(const secret_key *key, span bound, char *box, size_t box_bytes);
