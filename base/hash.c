#include "base/hash.h"

#include <limits.h>
#include <openssl/evp.h>
#include <pthread.h>
#include <sodium.h>

#include "base/mem.h"

#define LABEL "sha256:"

static EVP_MD *algorithm;

/* Fetched once: OpenSSL's implicit look-up costs more than hashing a short record. */
static void fetch_algorithm(void)
{
    algorithm = EVP_MD_fetch(NULL, "SHA256", NULL);
}

sha256_stream *sha256_begin(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, fetch_algorithm);
    EVP_MD_CTX *context = EVP_MD_CTX_new();
    if (!context || !EVP_DigestInit_ex(context, algorithm, NULL))
        abort();
    return (sha256_stream *)context;
}

void sha256_add(sha256_stream *stream, const void *bytes, size_t n)
{
    EVP_DigestUpdate((EVP_MD_CTX *)stream, bytes, n);
}

digest sha256_end(sha256_stream *stream)
{
    digest d;
    EVP_DigestFinal_ex((EVP_MD_CTX *)stream, d.bytes, NULL);
    EVP_MD_CTX_free((EVP_MD_CTX *)stream);
    return d;
}

digest sha256(span bytes)
{
    sha256_stream *stream = sha256_begin();
    sha256_add(stream, bytes.at, bytes.n);
    return sha256_end(stream);
}

bool digest_equal(digest a, digest b)
{
    return memcmp(a.bytes, b.bytes, sizeof a.bytes) == 0;
}

digest_text digest_hex(digest d)
{
    digest_text out;
    sodium_bin2hex(out.text, sizeof out.text, d.bytes, sizeof d.bytes);
    return out;
}

digest_text digest_label(digest d)
{
    digest_text out = {LABEL};
    sodium_bin2hex(out.text + strlen(LABEL), sizeof out.text - strlen(LABEL), d.bytes,
                   sizeof d.bytes);
    return out;
}

bool digest_parse(span text, digest *out)
{
    if (span_starts_with(text, span_of(LABEL)))
        text = (span){text.at + strlen(LABEL), text.n - strlen(LABEL)};
    return text.n == 2 * sizeof out->bytes &&
           sodium_hex2bin(out->bytes, sizeof out->bytes, text.at, text.n, NULL, NULL, NULL) == 0;
}

mac_key *mac_key_new(void)
{
    uint8_t secret[32];
    EVP_CIPHER_CTX *context = EVP_CIPHER_CTX_new();
    if (!context || sodium_init() < 0)
        abort();
    randombytes_buf(secret, sizeof secret);
    if (!EVP_EncryptInit_ex(context, EVP_aes_256_gcm(), NULL, secret, NULL))
        abort();
    sodium_memzero(secret, sizeof secret);
    return (mac_key *)context;
}

void mac_key_free(mac_key *key)
{
    EVP_CIPHER_CTX_free((EVP_CIPHER_CTX *)key);
}

/* GMAC is GCM with nothing to encrypt. */
mac_tag mac_of(mac_key *key, uint64_t number, span message)
{
    EVP_CIPHER_CTX *context = (EVP_CIPHER_CTX *)key;
    uint8_t nonce[12] = {0};
    memcpy(nonce, &number, sizeof number);
    mac_tag tag;
    int n;
    if (message.n > INT_MAX || !EVP_EncryptInit_ex(context, NULL, NULL, NULL, nonce) ||
        !EVP_EncryptUpdate(context, NULL, &n, (const uint8_t *)message.at, (int)message.n) ||
        !EVP_EncryptFinal_ex(context, tag.bytes, &n) ||
        EVP_CIPHER_CTX_ctrl(context, EVP_CTRL_GCM_GET_TAG, sizeof tag.bytes, tag.bytes) <= 0)
        abort();
    return tag;
}

bool mac_equal(mac_tag a, mac_tag b)
{
    return sodium_memcmp(a.bytes, b.bytes, sizeof a.bytes) == 0;
}

void hex_encode(buf *out, span bytes)
{
    sodium_bin2hex(buf_extend(out, 2 * bytes.n), 2 * bytes.n + 1, (const uint8_t *)bytes.at,
                   bytes.n);
}

void base64_encode(buf *out, span bytes)
{
    char *text = buf_extend(out, 4 * CEIL_DIV(bytes.n, 3));
    EVP_EncodeBlock((uint8_t *)text, (const uint8_t *)bytes.at, (int)bytes.n);
}

bool hex_decode(buf *out, span text)
{
    size_t before = out->n, n = text.n / 2;
    uint8_t *room = (uint8_t *)buf_extend(out, n);
    bool ok = text.n == 0 || sodium_hex2bin(room, n, text.at, text.n, NULL, NULL, NULL) == 0;
    buf_truncate(out, ok ? out->n : before);
    return ok;
}

/* OpenSSL's decoder is fast but lenient, so the result must encode to the same text again. */
bool base64_decode(buf *out, span text)
{
    if (text.n % 4 || text.n > INT_MAX)
        return false;
    size_t before = out->n;
    char *room = buf_extend(out, text.n);
    if (text.n == 0)
        return true;
    size_t n = text.n / 4 * 3 - (text.at[text.n - 1] == '=') - (text.at[text.n - 2] == '=');
    buf again = {0};
    if (EVP_DecodeBlock((uint8_t *)room, (const uint8_t *)text.at, (int)text.n) >= 0)
        base64_encode(&again, (span){room, n});
    bool ok = span_equal(buf_span(&again), text);
    buf_free(&again);
    buf_truncate(out, ok ? before + n : before);
    return ok;
}
