#include "app/server/api_keys.h"

#include <ctype.h>
#include <pthread.h>
#include <sodium.h>

#include "base/file.h"
#include "base/hash.h"
#include "base/mem.h"

typedef struct {
    char name[API_KEY_MAX_NAME + 1];
    digest key;
    size_t line;
} named_key;

typedef VEC(named_key) key_list;

struct api_keys {
    char *path;
    pthread_mutex_t lock; /* guards `keys` */
    key_list keys;
};

/* Takes the longest start of *text whose bytes all fit. */
static span take(span *text, bool (*fits)(unsigned char))
{
    span taken = {text->at, 0};
    while (taken.n < text->n && fits((unsigned char)text->at[taken.n]))
        taken.n++;
    *text = (span){text->at + taken.n, text->n - taken.n};
    return taken;
}

static bool in_line(unsigned char c)
{
    return c != '\n' && c != '\r';
}

static bool in_gap(unsigned char c)
{
    return isblank(c);
}

static bool in_name(unsigned char c)
{
    return isalnum(c) || (c && strchr("._@-", c));
}

static bool in_separator(unsigned char c)
{
    return isblank(c) || c == ':' || c == '=' || c == ',';
}

/* Quotes and commas are left out, since they are more likely punctuation than part of a key. */
static bool in_key(unsigned char c)
{
    return isgraph(c) && !strchr("\"',;", c);
}

static bool is_over(span rest)
{
    take(&rest, in_gap);
    return rest.n == 0 || rest.at[0] == '#';
}

static status read_key(span text, digest *out, diag *err)
{
    if (span_starts_with(text, span_of("sha256:")))
        return digest_parse(text, out)
                   ? OK
                   : diag_set(err, ERR_BAD_INPUT, "sha256: needs 64 lower-case hex digits");
    if (text.n < API_KEY_MIN_BYTES)
        return diag_set(err, ERR_BAD_INPUT, "a key needs at least %d characters",
                        API_KEY_MIN_BYTES);
    *out = sha256(text);
    return OK;
}

static status read_line(span rest, size_t line, key_list *keys, diag *err)
{
    take(&rest, in_gap);
    span name = take(&rest, in_name), separator = take(&rest, in_separator);
    span key = is_over(rest) ? span_of("") : take(&rest, in_key);
    if (!name.n || !separator.n || !key.n || !is_over(rest) || span_is(name, "sha256"))
        return diag_set(err, ERR_BAD_INPUT,
                        "write NAME KEY, unquoted; a name has letters, digits and ._@-");
    if (name.n > API_KEY_MAX_NAME)
        return diag_set(err, ERR_BAD_INPUT, "a name may have %d characters", API_KEY_MAX_NAME);
    if (keys->n == API_KEYS_MAX)
        return diag_set(err, ERR_BAD_INPUT, "the limit is %d keys", API_KEYS_MAX);
    named_key entry = {.line = line};
    memcpy(entry.name, name.at, name.n);
    TRY(read_key(key, &entry.key, err));
    for (size_t i = 0; i < keys->n; i++)
        if (digest_equal(keys->at[i].key, entry.key))
            return diag_set(err, ERR_BAD_INPUT, "line %zu has the same key", keys->at[i].line);
    vec_push(keys, entry);
    return OK;
}

static status read_keys(const char *path, span text, key_list *keys, diag *err)
{
    for (size_t number = 1; text.n; number++) {
        span line = take(&text, in_line);
        if (!is_over(line) && read_line(line, number, keys, err) != OK)
            return diag_prefix(err, "%s, line %zu", path, number);
        size_t end = span_starts_with(text, span_of("\r\n")) ? 2 : text.n > 0;
        text = (span){text.at + end, text.n - end};
    }
    return keys->n ? OK : diag_set(err, ERR_BAD_INPUT, "%s has no keys", path);
}

status api_keys_reload(api_keys *k, diag *err)
{
    buf text = {0};
    key_list keys = {0};
    status s = file_read_text(k->path, API_KEYS_MAX_FILE_BYTES, &text, err);
    if (s == OK)
        s = read_keys(k->path, skip_byte_order_mark(buf_span(&text)), &keys, err);
    if (text.n)
        sodium_memzero(text.at, text.n);
    buf_free(&text);
    if (s == OK) {
        pthread_mutex_lock(&k->lock);
        key_list previous = k->keys;
        k->keys = keys;
        keys = previous;
        pthread_mutex_unlock(&k->lock);
    }
    vec_free(&keys);
    return s;
}

status api_keys_open(const char *path, api_keys **out, diag *err)
{
    api_keys *k = mem_new(1, sizeof *k);
    k->path = str_copy(path);
    pthread_mutex_init(&k->lock, NULL);
    status s = api_keys_reload(k, err);
    if (s != OK)
        api_keys_free(k);
    *out = s == OK ? k : NULL;
    return s;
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
