/* P-256 keys, whose private part is in a PEM file or stays in a PKCS #11 token. */
#pragma once

#include <stdint.h>

#include "base/buf.h"
#include "base/diag.h"
#include "base/must_check.h"

enum { P256_POINT_BYTES = 65, P256_SECRET_BYTES = 32 };

/* An uncompressed point. A plain value. */
typedef struct {
    uint8_t bytes[P256_POINT_BYTES];
} p256_public;

/* One thread at a time may use each. */
typedef struct p256_key p256_key;

/* `uri` is the path of an unencrypted PEM file, or an RFC 7512 URI that begins "pkcs11:". No
 * message has its PIN. */
status p256_open(const char *uri, p256_key **out, diag *err);
void p256_close(p256_key *key); /* accepts NULL */

const p256_public *p256_public_of(const p256_key *key);

/* Appends the ECDSA signature, in DER, of the message's SHA-256. */
status p256_sign(p256_key *key, span message, buf *signature, diag *err);
MUST_CHECK bool p256_verify(const p256_public *key, span message, span signature);

/* ECDH. The first draws a key for one use, and gives its public part with the secret that it shares
 * with `to`. The second finds that secret again. */
void p256_share(const p256_public *to, p256_public *drawn, uint8_t secret[P256_SECRET_BYTES]);
status p256_recover(p256_key *key, const p256_public *drawn, uint8_t secret[P256_SECRET_BYTES],
                    diag *err);

/* As a SubjectPublicKeyInfo in DER, which is appended. */
void p256_write_public(buf *out, const p256_public *key);
bool p256_parse_public(span der, p256_public *out);
