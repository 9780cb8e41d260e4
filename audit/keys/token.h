/* A P-256 private key that stays in a PKCS #11 token, reached through p11-kit. */
#pragma once

#include "audit/keys/p256.h"
#include "base/hash.h"

enum { TOKEN_SIGNATURE_BYTES = 64 }; /* r, then s */

typedef struct token_key token_key;

/* The URI must match one token, and one key in it. Close it even after a failure. */
status token_open(const char *uri, token_key **out, p256_public *public, diag *err);
void token_close(token_key *key); /* accepts NULL */

status token_sign(token_key *key, digest message, uint8_t signature[TOKEN_SIGNATURE_BYTES],
                  diag *err);
status token_derive(token_key *key, p256_public other, uint8_t secret[P256_SECRET_BYTES],
                    diag *err);
