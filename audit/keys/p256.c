#include "audit/keys/p256.h"

#include <openssl/core_names.h>
#include <openssl/ec.h>
#include <openssl/x509.h>

#include "audit/keys/token.h"
#include "audit/record/key.h"
#include "base/mem.h"

enum { DER_SIGNATURE_MAX_BYTES = 72 };

struct p256_key {
    EVP_PKEY *in_memory; /* one of these two */
    token_key *in_token;
    p256_public public;
};

/* What a SubjectPublicKeyInfo has before the point. */
static const char der_prefix[] = "\x30\x59\x30\x13\x06\x07\x2a\x86\x48\xce\x3d\x02\x01\x06\x08\x2a"
                                 "\x86\x48\xce\x3d\x03\x01\x07\x03\x42\x00";

void p256_write_public(buf *out, const p256_public *key)
{
    buf_add(out, der_prefix, sizeof der_prefix - 1);
    buf_add(out, key->bytes, sizeof key->bytes);
}

/* NULL unless the point is on the curve. */
static EVP_PKEY *import(const p256_public *key)
{
    buf der = {0};
    p256_write_public(&der, key);
    const uint8_t *at = (const uint8_t *)der.at;
    EVP_PKEY *imported = d2i_PUBKEY(NULL, &at, (long)der.n);
    buf_free(&der);
    return imported;
}

static bool export(EVP_PKEY *key, p256_public *out)
{
    size_t n = 0;
    return EVP_PKEY_get_octet_string_param(key, OSSL_PKEY_PARAM_ENCODED_PUBLIC_KEY, out->bytes,
                                           sizeof out->bytes, &n) &&
           n == sizeof out->bytes;
}

bool p256_parse_public(span der, p256_public *out)
{
    span prefix = {der_prefix, sizeof der_prefix - 1};
    if (der.n != prefix.n + sizeof out->bytes || !span_starts_with(der, prefix))
        return false;
    memcpy(out->bytes, der.at + prefix.n, sizeof out->bytes);
    EVP_PKEY *key = import(out);
    bool on_curve = key != NULL;
    EVP_PKEY_free(key);
    return on_curve;
}

static status open_file(const char *path, p256_key *key, diag *err)
{
    char curve[16];
    TRY(private_key_read(path, &key->in_memory, err));
    if (key->in_memory && EVP_PKEY_get_group_name(key->in_memory, curve, sizeof curve, NULL) &&
        strcmp(curve, "prime256v1") == 0 && export(key->in_memory, &key->public))
        return OK;
    return diag_set(err, ERR_BAD_INPUT,
                    "%s is not an unencrypted P-256 private key in PEM form, as UTF-8 text; make "
                    "one with `openssl genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256`",
                    path);
}

status p256_open(const char *uri, p256_key **out, diag *err)
{
    p256_key *key = mem_new(1, sizeof *key);
    status s = strncasecmp(uri, "pkcs11:", strlen("pkcs11:")) == 0
                   ? token_open(uri, &key->in_token, &key->public, err)
                   : open_file(uri, key, err);
    if (s != OK)
        p256_close(key);
    *out = s == OK ? key : NULL;
    return s;
}

void p256_close(p256_key *key)
{
    if (!key)
        return;
    EVP_PKEY_free(key->in_memory);
    token_close(key->in_token);
    free(key);
}

const p256_public *p256_public_of(const p256_key *key)
{
    return &key->public;
}

static status sign_in_token(token_key *key, span message, uint8_t *der, size_t *n, diag *err)
{
    enum { HALF = TOKEN_SIGNATURE_BYTES / 2 };
    uint8_t plain[TOKEN_SIGNATURE_BYTES];
    TRY(token_sign(key, sha256(message), plain, err));
    ECDSA_SIG *pair = ECDSA_SIG_new();
    if (!pair ||
        !ECDSA_SIG_set0(pair, BN_bin2bn(plain, HALF, NULL), BN_bin2bn(plain + HALF, HALF, NULL)))
        abort();
    *n = (size_t)i2d_ECDSA_SIG(pair, &der);
    ECDSA_SIG_free(pair);
    return OK;
}

static void sign_in_memory(EVP_PKEY *key, span message, uint8_t *der, size_t *n)
{
    EVP_MD_CTX *signer = EVP_MD_CTX_new();
    if (!signer || EVP_DigestSignInit(signer, NULL, EVP_sha256(), NULL, key) != 1 ||
        EVP_DigestSign(signer, der, n, (const uint8_t *)message.at, message.n) != 1)
        abort();
    EVP_MD_CTX_free(signer);
}

status p256_sign(p256_key *key, span message, buf *signature, diag *err)
{
    uint8_t der[DER_SIGNATURE_MAX_BYTES];
    size_t n = sizeof der;
    if (key->in_token)
        TRY(sign_in_token(key->in_token, message, der, &n, err));
    else
        sign_in_memory(key->in_memory, message, der, &n);
    if (!p256_verify(&key->public, message, (span){(const char *)der, n}))
        return diag_set(err, ERR_BAD_INPUT, "the P-256 key's public part is not its own");
    buf_add(signature, der, n);
    return OK;
}

bool p256_verify(const p256_public *key, span message, span signature)
{
    EVP_PKEY *imported = import(key);
    EVP_MD_CTX *checker = EVP_MD_CTX_new();
    bool holds = imported && checker &&
                 EVP_DigestVerifyInit(checker, NULL, EVP_sha256(), NULL, imported) == 1 &&
                 EVP_DigestVerify(checker, (const uint8_t *)signature.at, signature.n,
                                  (const uint8_t *)message.at, message.n) == 1;
    EVP_MD_CTX_free(checker);
    EVP_PKEY_free(imported);
    return holds;
}

static bool agree(EVP_PKEY *own, const p256_public *other, uint8_t secret[P256_SECRET_BYTES])
{
    size_t n = P256_SECRET_BYTES;
    EVP_PKEY *peer = import(other);
    EVP_PKEY_CTX *exchange = EVP_PKEY_CTX_new(own, NULL);
    bool agreed = peer && exchange && EVP_PKEY_derive_init(exchange) == 1 &&
                  EVP_PKEY_derive_set_peer(exchange, peer) == 1 &&
                  EVP_PKEY_derive(exchange, secret, &n) == 1;
    EVP_PKEY_CTX_free(exchange);
    EVP_PKEY_free(peer);
    return agreed;
}

void p256_share(const p256_public *to, p256_public *drawn, uint8_t secret[P256_SECRET_BYTES])
{
    EVP_PKEY *once = EVP_PKEY_Q_keygen(NULL, NULL, "EC", "P-256");
    if (!once || !export(once, drawn) || !agree(once, to, secret))
        abort();
    EVP_PKEY_free(once);
}

status p256_recover(p256_key *key, const p256_public *drawn, uint8_t secret[P256_SECRET_BYTES],
                    diag *err)
{
    if (key->in_token)
        return token_derive(key->in_token, *drawn, secret, err);
    return agree(key->in_memory, drawn, secret)
               ? OK
               : diag_set(err, ERR_CHECK_FAILED, "a stored public key is no point of P-256");
}
