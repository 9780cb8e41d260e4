#include "audit/record/key.h"

#include <openssl/evp.h>
#include <openssl/pem.h>
#include <sodium.h>

#include "base/file.h"
#include "base/mem.h"

enum { KEY_FILE_MAX_BYTES = 1 << 16, SEED_BYTES = 32 };

/* In a verifier key, the byte that says Ed25519. */
static const char algorithm = 1;

public_key public_key_from(const void *bytes)
{
    static const char ssh_prefix[] = "\0\0\0\x0bssh-ed25519\0\0\0\x20";
    if (sodium_init() < 0)
        abort();
    public_key key = {.id = "SHA256:"};
    memcpy(key.bytes, bytes, sizeof key.bytes);
    sha256_stream *stream = sha256_begin();
    sha256_add(stream, ssh_prefix, sizeof ssh_prefix - 1);
    sha256_add(stream, key.bytes, sizeof key.bytes);
    digest d = sha256_end(stream);
    size_t used = strlen(key.id);
    sodium_bin2base64(key.id + used, sizeof key.id - used, d.bytes, sizeof d.bytes,
                      sodium_base64_VARIANT_ORIGINAL_NO_PADDING);
    return key;
}

signing_key signing_key_from_seed(const uint8_t seed[32])
{
    signing_key key;
    uint8_t public[32];
    crypto_sign_seed_keypair(public, key.secret, seed);
    key.public = public_key_from(public);
    return key;
}

void signing_key_forget(signing_key *key)
{
    sodium_memzero(key, sizeof *key);
}

status private_key_read(const char *path, EVP_PKEY **out, diag *err)
{
    char no_passphrase[] = ""; /* keeps OpenSSL from asking at the terminal */
    *out = NULL;
    if (strstr(path, "pin-value=")) /* a message would name the path */
        return diag_set(err, ERR_BAD_INPUT,
                        "a token's URI must begin with pkcs11:, and is only for --root-key and "
                        "--content-key");
    buf pem = {0};
    status s = file_read(path, KEY_FILE_MAX_BYTES, &pem, err);
    BIO *text = s == OK ? BIO_new_mem_buf(buf_span(&pem).at, (int)pem.n) : NULL;
    *out = text ? PEM_read_bio_PrivateKey(text, NULL, NULL, no_passphrase) : NULL;
    BIO_free(text);
    if (pem.at)
        sodium_memzero(pem.at, pem.n);
    buf_free(&pem);
    return s;
}

status signing_key_read(const char *path, signing_key *out, diag *err)
{
    EVP_PKEY *key;
    TRY(private_key_read(path, &key, err));
    uint8_t seed[SEED_BYTES];
    size_t n = sizeof seed;
    bool ok = key && EVP_PKEY_is_a(key, "ED25519") && EVP_PKEY_get_raw_private_key(key, seed, &n);
    if (ok)
        *out = signing_key_from_seed(seed);
    EVP_PKEY_free(key);
    sodium_memzero(seed, sizeof seed);
    return ok ? OK
              : diag_set(err, ERR_BAD_INPUT,
                         "%s is not an unencrypted Ed25519 private key in PEM form, as UTF-8 text; "
                         "make one with `openssl genpkey -algorithm ed25519`",
                         path);
}

status signing_key_create(const char *path, signing_key *out, diag *err)
{
    uint8_t seed[SEED_BYTES];
    randombytes_buf(seed, sizeof seed);
    *out = signing_key_from_seed(seed);
    EVP_PKEY *key = EVP_PKEY_new_raw_private_key(EVP_PKEY_ED25519, NULL, seed, sizeof seed);
    sodium_memzero(seed, sizeof seed);
    BIO *text = BIO_new(BIO_s_secmem());
    if (!key || !text || !PEM_write_bio_PrivateKey(text, key, NULL, NULL, 0, NULL, NULL))
        abort();
    char *pem = NULL;
    long n = BIO_get_mem_data(text, &pem);
    status s = file_write(path, (span){pem, (size_t)n}, 0600, err);
    BIO_free(text);
    EVP_PKEY_free(key);
    return s;
}

void key_sign(const signing_key *key, span message, uint8_t signature[SIGNATURE_BYTES])
{
    crypto_sign_detached(signature, NULL, (const uint8_t *)message.at, message.n, key->secret);
}

bool key_verify(const public_key *key, span message, span signature)
{
    return signature.n == SIGNATURE_BYTES &&
           crypto_sign_verify_detached((const uint8_t *)signature.at, (const uint8_t *)message.at,
                                       message.n, key->bytes) == 0;
}

bool key_equal(const public_key *a, const public_key *b)
{
    return memcmp(a->bytes, b->bytes, sizeof a->bytes) == 0;
}

bool origin_is_valid(span text)
{
    for (size_t i = 0; i < text.n; i++)
        if (text.at[i] <= ' ' || text.at[i] > '~' || text.at[i] == '+')
            return false;
    return text.n > 0 && text.n <= ORIGIN_MAX_BYTES;
}

static void add_typed_key(buf *out, const public_key *key)
{
    buf_add_char(out, algorithm);
    buf_add(out, key->bytes, sizeof key->bytes);
}

log_identity identity_make(const char *origin, const public_key *key)
{
    log_identity identity = {.key = *key};
    snprintf(identity.origin, sizeof identity.origin, "%s", origin);
    buf named = {0};
    buf_printf(&named, "%s\n", origin);
    add_typed_key(&named, key);
    digest d = sha256(buf_span(&named));
    memcpy(identity.hint, d.bytes, sizeof identity.hint);
    buf_free(&named);
    return identity;
}

void identity_write(buf *out, const log_identity *identity)
{
    buf typed = {0};
    add_typed_key(&typed, &identity->key);
    buf_printf(out, "%s+", identity->origin);
    hex_encode(out, (span){(const char *)identity->hint, sizeof identity->hint});
    buf_add_char(out, '+');
    base64_encode(out, buf_span(&typed));
    buf_free(&typed);
}

bool identity_parse(span vkey, log_identity *out)
{
    enum { KEY_TEXT = 44, AFTER_ORIGIN = 1 + 8 + 1 + KEY_TEXT };
    if (vkey.n <= AFTER_ORIGIN || !origin_is_valid((span){vkey.at, vkey.n - AFTER_ORIGIN}))
        return false;
    buf typed = {0}, again = {0};
    if (base64_decode(&typed, (span){vkey.at + vkey.n - KEY_TEXT, KEY_TEXT}) &&
        typed.n == 1 + sizeof out->key.bytes) {
        char *origin = mem_copy(vkey.at, vkey.n - AFTER_ORIGIN);
        public_key key = public_key_from(typed.at + 1);
        *out = identity_make(origin, &key);
        identity_write(&again, out); /* which checks the algorithm and the hint */
        free(origin);
    }
    bool ok = span_equal(buf_span(&again), vkey);
    buf_free(&typed);
    buf_free(&again);
    return ok;
}
