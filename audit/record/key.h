/* Ed25519 keys, and the forms in which files name them. Plain values. */
#pragma once

#include <openssl/types.h>

#include "base/diag.h"
#include "base/hash.h"

enum { SIGNATURE_BYTES = 64, ORIGIN_MAX_BYTES = 255 };

typedef struct {
    uint8_t bytes[32];
    char id[52]; /* the OpenSSH fingerprint, "SHA256:…" */
} public_key;

/* Wipe it with signing_key_forget. */
typedef struct {
    uint8_t secret[64];
    public_key public;
} signing_key;

public_key public_key_from(const void *bytes); /* 32 of them */
signing_key signing_key_from_seed(const uint8_t seed[32]);
void signing_key_forget(signing_key *key);

/* Reads a PEM file. *out is NULL if it holds no unencrypted private key. */
status private_key_read(const char *path, EVP_PKEY **out, diag *err);

/* Key files are unencrypted PKCS #8 PEM, as `openssl genpkey -algorithm ed25519` writes them. */
status signing_key_read(const char *path, signing_key *out, diag *err);
/* Makes a fresh key, in a file that only its owner can read. */
status signing_key_create(const char *path, signing_key *out, diag *err);

void key_sign(const signing_key *key, span message, uint8_t signature[SIGNATURE_BYTES]);
MUST_CHECK bool key_verify(const public_key *key, span message, span signature);
MUST_CHECK bool key_equal(const public_key *a, const public_key *b);

/* A log's name with its key: a C2SP verifier key. */
typedef struct {
    char origin[ORIGIN_MAX_BYTES + 1];
    public_key key;
    uint8_t hint[4]; /* starts each of its signatures on a note */
} log_identity;

/* Whether `text` can name a log: printable ASCII, with no space or plus sign. */
bool origin_is_valid(span text);

log_identity identity_make(const char *origin, const public_key *key);
/* The text form is ORIGIN+HINT+KEY. */
void identity_write(buf *out, const log_identity *identity);
bool identity_parse(span vkey, log_identity *out);
