#include "app/server/api_keys.h"

#include <errno.h>
#include <pthread.h>
#include <sodium.h>
#include <sys/stat.h>

#include "app/server/key_file.h"
#include "base/file.h"
#include "base/hash.h"
#include "base/mem.h"
#include "base/utf8.h"

struct api_keys {
    char *path; /* NULL for a list */
    bool is_pipe, has_weak_key;
    pthread_mutex_t lock; /* guards `keys` */
    key_list keys;
    /* The file when it was last read, and when it was last looked at; zeros if it was gone. */
    struct stat read, seen;
};

/* No mistake keeps alive a key that was taken off. */
static void put_in_force(api_keys *k, const key_file *r)
{
    key_list next = {0};
    if (r->failure.code == OK)
        vec_append(&next, r->keys.at, r->keys.n);
    for (size_t i = 0; r->failure.code != OK && i < k->keys.n; i++)
        if (key_file_lists(r, &k->keys.at[i]))
            vec_push(&next, k->keys.at[i]);
    pthread_mutex_lock(&k->lock);
    key_list previous = k->keys;
    k->keys = next;
    pthread_mutex_unlock(&k->lock);
    vec_free(&previous);
}

static bool same_state(const struct stat *a, const struct stat *b)
{
    return a->st_ino == b->st_ino && a->st_size == b->st_size &&
           memcmp(&a->st_ctim, &b->st_ctim, sizeof a->st_ctim) == 0;
}

/* False if it cannot be told whether the file is there. */
static bool look_at(const char *path, struct stat *out)
{
    *out = (struct stat){0};
    return stat(path, out) == 0 || errno == ENOENT;
}

static bool is_gone(const struct stat *file)
{
    return file->st_mode == 0;
}

bool api_keys_changed(api_keys *k)
{
    struct stat before = k->seen;
    return k->path && !k->is_pipe && look_at(k->path, &k->seen) &&
           (S_ISREG(k->seen.st_mode) || is_gone(&k->seen)) && same_state(&k->seen, &before) &&
           !same_state(&k->seen, &k->read);
}

static status load(api_keys *k, diag *err)
{
    bool is_deleted = look_at(k->path, &k->read) && is_gone(&k->read);
    buf text = {0};
    key_file r = {0};
    status s = file_read(k->path, API_KEYS_MAX_FILE_BYTES, &text, &r.failure);
    if (s == OK) {
        utf8_check(k->path, buf_span(&text), &r.failure);
        key_file_parse(k->path, skip_byte_order_mark(buf_span(&text)), &r);
    }
    if (text.n)
        sodium_memzero(text.at, text.n);
    buf_free(&text);
    if (s == OK || is_deleted)
        put_in_force(k, &r);
    key_file_free(&r);
    *err = r.failure;
    return err->code;
}

status api_keys_reload(api_keys *k, diag *err)
{
    if (!k->path)
        return OK;
    /* A pipe has given all that it had: a second reading would find no key, or never end. */
    struct stat now;
    if (k->is_pipe || (stat(k->path, &now) == 0 && !S_ISREG(now.st_mode)))
        return diag_set(err, ERR_BAD_INPUT, "%s is not a plain file, so it is read only once",
                        k->path);
    return load(k, err);
}

size_t api_keys_count(api_keys *k)
{
    pthread_mutex_lock(&k->lock);
    size_t n = k->keys.n;
    pthread_mutex_unlock(&k->lock);
    return n;
}

status api_keys_open(const char *path, api_keys **out, diag *err)
{
    api_keys *k = mem_new(1, sizeof *k);
    k->path = str_copy(path);
    pthread_mutex_init(&k->lock, NULL);
    status s = load(k, err);
    k->is_pipe = !S_ISREG(k->read.st_mode);
    if (s == OK && k->keys.n == 0)
        s = diag_set(err, ERR_BAD_INPUT, "%s has no keys", path);
    if (s != OK)
        api_keys_free(k);
    *out = s == OK ? k : NULL;
    return s;
}

/* The name goes into logs and receipts, so it must be costly to try guesses against. */
static status name_for_itself(span key, named_key *out, diag *err)
{
    enum { PASSES = 2, MEMORY_BYTES = 19 << 20, SHOWN_BYTES = 8 };
    static const unsigned char fixed_salt[crypto_pwhash_SALTBYTES] = "verbatim/caller";
    unsigned char hash[crypto_pwhash_BYTES_MIN];
    if (sodium_init() < 0 || crypto_pwhash(hash, sizeof hash, key.at, key.n, fixed_salt, PASSES,
                                           MEMORY_BYTES, crypto_pwhash_ALG_ARGON2ID13) != 0)
        return diag_set(err, ERR_UNAVAILABLE, "there is no memory to hash an API key");
    *out = (named_key){.name = "key-", .key = sha256(key)};
    sodium_bin2hex(out->name + strlen(out->name), 2 * SHOWN_BYTES + 1, hash, SHOWN_BYTES);
    return OK;
}

static status add_listed(api_keys *k, span key, diag *err)
{
    if (!key_is_printable(key))
        return diag_set(err, ERR_BAD_INPUT,
                        "an API key is empty, or has a space or a character that is not ASCII");
    named_key entry;
    k->has_weak_key |= key_is_weak(key);
    TRY(name_for_itself(key, &entry, err));
    vec_foreach (const named_key, earlier, &k->keys)
        if (digest_equal(earlier->key, entry.key))
            return OK;
    vec_push(&k->keys, entry);
    return OK;
}

status api_keys_from_list(const char *const *keys, size_t n, api_keys **out, diag *err)
{
    if (n > API_KEYS_MAX_LISTED)
        return diag_set(err, ERR_BAD_INPUT, "--api-key takes %d keys; put more in --api-keys FILE",
                        API_KEYS_MAX_LISTED);
    api_keys *k = mem_new(1, sizeof *k);
    pthread_mutex_init(&k->lock, NULL);
    status s = OK;
    for (size_t i = 0; s == OK && i < n; i++)
        s = add_listed(k, span_of(keys[i]), err);
    if (s != OK)
        api_keys_free(k);
    *out = s == OK ? k : NULL;
    return s;
}

bool api_keys_keep_strangers_out(const api_keys *k)
{
    return k && !k->has_weak_key;
}

void api_keys_free(api_keys *k)
{
    if (!k)
        return;
    vec_free(&k->keys);
    pthread_mutex_destroy(&k->lock);
    free(k->path);
    free(k);
}

char *api_keys_name_of(api_keys *k, const char *key)
{
    digest given = sha256(span_of(key));
    size_t found = 0; /* from 1; no key is listed twice */
    pthread_mutex_lock(&k->lock);
    for (size_t i = 0; i < k->keys.n; i++)
        found += (i + 1) * (size_t)(crypto_verify_32(given.bytes, k->keys.at[i].key.bytes) + 1);
    char *name = found ? str_copy(k->keys.at[found - 1].name) : NULL;
    pthread_mutex_unlock(&k->lock);
    return name;
}
