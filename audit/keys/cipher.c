#include "audit/keys/cipher.h"

#include <limits.h>
#include <openssl/evp.h>
#include <pthread.h>
#include <sodium.h>
#include <stdlib.h>

enum { DECRYPT, ENCRYPT };

/* Looking a cipher up takes longer than using it. */
static EVP_CIPHER *gcm, *key_wrap;
static pthread_once_t fetched = PTHREAD_ONCE_INIT;

/* For calls that fail only for want of memory. */
static void must(bool done)
{
    if (!done)
        abort();
}

static void fetch_ciphers(void)
{
    gcm = EVP_CIPHER_fetch(NULL, "AES-256-GCM", NULL);
    key_wrap = EVP_CIPHER_fetch(NULL, "AES-256-WRAP", NULL);
    must(gcm && key_wrap);
}

static EVP_CIPHER_CTX *begin(EVP_CIPHER *const *cipher, const secret_key *key, const void *nonce,
                             int direction)
{
    pthread_once(&fetched, fetch_ciphers);
    EVP_CIPHER_CTX *context = EVP_CIPHER_CTX_new();
    must(context && EVP_CipherInit_ex2(context, *cipher, key->bytes, nonce, direction, NULL));
    return context;
}

secret_key secret_new(void)
{
    secret_key key;
    randombytes_buf(key.bytes, sizeof key.bytes);
    return key;
}

void secret_forget(secret_key *key)
{
    sodium_memzero(key, sizeof *key);
}

secret_key secret_derive(const secret_key *from, span purpose)
{
    secret_key key;
    crypto_auth_hmacsha256(key.bytes, (const uint8_t *)purpose.at, purpose.n, from->bytes);
    return key;
}

wrapped_key secret_wrap(const secret_key *under, const secret_key *key)
{
    wrapped_key out;
    int n;
    EVP_CIPHER_CTX *context = begin(&key_wrap, under, NULL, ENCRYPT);
    must(EVP_CipherUpdate(context, (uint8_t *)out.bytes, &n, key->bytes, sizeof key->bytes) > 0);
    EVP_CIPHER_CTX_free(context);
    return out;
}

bool secret_unwrap(const secret_key *under, span wrapped, secret_key *out)
{
    uint8_t room[sizeof(wrapped_key) + 8]; /* libcrypto asks for a block more than it reads */
    int n = 0;
    if (wrapped.n != sizeof(wrapped_key))
        return false;
    EVP_CIPHER_CTX *context = begin(&key_wrap, under, NULL, DECRYPT);
    bool sound =
        EVP_CipherUpdate(context, room, &n, (const uint8_t *)wrapped.at, (int)wrapped.n) > 0 &&
        n == sizeof *out;
    EVP_CIPHER_CTX_free(context);
    if (sound)
        memcpy(out, room, sizeof *out);
    sodium_memzero(room, sizeof room);
    return sound;
}

static bool run_gcm(const secret_key *key, span bound, char *box, size_t box_bytes, int direction)
{
    uint8_t *text = (uint8_t *)box + CIPHER_NONCE_BYTES;
    uint8_t *tag = (uint8_t *)box + box_bytes - CIPHER_TAG_BYTES;
    int n;
    EVP_CIPHER_CTX *c = begin(&gcm, key, box, direction);
    bool sound = EVP_CipherUpdate(c, NULL, &n, (const uint8_t *)bound.at, (int)bound.n) &&
                 EVP_CipherUpdate(c, text, &n, text, (int)(tag - text)) &&
                 (direction == ENCRYPT ||
                  EVP_CIPHER_CTX_ctrl(c, EVP_CTRL_AEAD_SET_TAG, CIPHER_TAG_BYTES, tag)) &&
                 EVP_CipherFinal_ex(c, tag, &n) > 0 &&
                 (direction == DECRYPT ||
                  EVP_CIPHER_CTX_ctrl(c, EVP_CTRL_AEAD_GET_TAG, CIPHER_TAG_BYTES, tag));
    EVP_CIPHER_CTX_free(c);
    return sound;
}

void cipher_encrypt(const secret_key *key, span bound, char *box, size_t box_bytes)
{
    randombytes_buf(box, CIPHER_NONCE_BYTES);
    must(run_gcm(key, bound, box, box_bytes, ENCRYPT));
}

bool cipher_decrypt(const secret_key *key, span bound, char *box, size_t box_bytes)
{
    return box_bytes >= CIPHER_NONCE_BYTES + CIPHER_TAG_BYTES && box_bytes <= INT_MAX &&
           run_gcm(key, bound, box, box_bytes, DECRYPT);
}
