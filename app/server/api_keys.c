#include "app/server/api_keys.h"

#include <ctype.h>
#include <pthread.h>
#include <sodium.h>
#include <strings.h>
#include <sys/stat.h>

#include "base/file.h"
#include "base/hash.h"
#include "base/mem.h"

enum { LONGEST_TITLE = 32 };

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
    struct stat read, seen; /* the file when it was last read, and when it was last looked at */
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

static bool in_word(unsigned char c)
{
    return isalnum(c);
}

static bool is_one_of(span word, const char *const *words)
{
    for (; *words; words++)
        if (strlen(*words) == word.n && strncasecmp(word.at, *words, word.n) == 0)
            return true;
    return false;
}

/* Such as api_token, or "API Key" without its space: what heads a column of keys. */
static bool is_title(span text)
{
    static const char *const words[] = {
        "access", "api",        "auth",     "bearer", "client", "credential", "digest", "hash",
        "key",    "passphrase", "password", "secret", "sha256", "string",     "token",  "value",
        "_",      "-",          ".",        " ",      "s",      NULL};
    for (size_t n = 1; text.n <= LONGEST_TITLE && n <= text.n; n++)
        if (is_one_of((span){text.at, n}, words) &&
            (n == text.n || is_title((span){text.at + n, text.n - n})))
            return true;
    return false;
}

static status read_digest(span digits, digest *out, diag *err)
{
    char *lower = mem_copy(digits.at, digits.n);
    for (char *at = lower; *at; at++)
        *at = (char)tolower((unsigned char)*at);
    bool parsed = digest_parse(span_of(lower), out);
    free(lower);
    if (!parsed)
        return diag_set(err, ERR_BAD_INPUT, "sha256: needs 64 hex digits");
    if (digest_equal(*out, sha256(span_of(""))) || digest_equal(*out, sha256(span_of("\n"))))
        return diag_set(err, ERR_BAD_INPUT, "that is the digest of an empty key");
    return OK;
}

static bool in_scheme(unsigned char c)
{
    return in_word(c) || c == '-';
}

/* What stands for a key must not become one: whoever has seen the file would get in. */
static status read_key(span text, digest *out, diag *err)
{
    static const char *const ours[] = {"sha256", "sha-256", NULL};
    static const char *const others[] = {"md5",     "sha1",   "sha-1",  "sha384", "sha512",
                                         "sha-512", "bcrypt", "argon2", NULL};
    span rest = text, scheme = take(&rest, in_scheme);
    bool is_labelled = rest.n && strchr(":=", rest.at[0]);
    if (is_labelled && is_one_of(scheme, ours))
        return read_digest((span){rest.at + 1, rest.n - 1}, out, err);
    bool is_crypt = text.at[0] == '$' && memchr(text.at + 1, '$', MIN(text.n - 1, 9));
    if (is_crypt || (is_labelled && is_one_of(scheme, others)))
        return diag_set(err, ERR_BAD_INPUT, "the only digest that is read is sha256:HEX");
    if ((strchr("${<", text.at[0]) && strchr("}>)", text.at[text.n - 1])) ||
        (text.at[0] == '$' && strspn(text.at + 1, "ABCDEFGHIJKLMNOPQRSTUVWXYZ_") == text.n - 1))
        return diag_set(err, ERR_BAD_INPUT, "the key is a placeholder that nothing has filled in");
    if (is_title(text))
        return diag_set(err, ERR_BAD_INPUT, "that is the title of a column, and no key");
    if (text.n < API_KEY_MIN_BYTES)
        return diag_set(err, ERR_BAD_INPUT, "a key needs at least %d characters",
                        API_KEY_MIN_BYTES);
    *out = sha256(text);
    return OK;
}

typedef struct {
    key_list keys;
    str_list doubtful; /* the names that begin bad lines */
    diag failure;      /* the first */
} reading;

/* A table's first line, whose last column is titled as one of keys. */
static bool is_header(span line)
{
    const char *comment = memchr(line.at, '#', line.n);
    line.n = comment ? (size_t)(comment - line.at) : line.n;
    const char *comma = memrchr(line.at, ',', line.n);
    if (comma)
        line = (span){comma, line.n - (size_t)(comma - line.at)};
    take(&line, in_name);
    return take(&line, in_separator).n && is_title(line);
}

static status read_line(span rest, size_t line, key_list *keys, diag *err)
{
    span name = take(&rest, in_name), separator = take(&rest, in_separator);
    span key = is_over(rest) ? span_of("") : take(&rest, in_key);
    if (!name.n || !separator.n || !key.n || !is_over(rest) ||
        is_one_of(name, (const char *[]){"sha256", NULL}))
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

static void read_keys(const char *path, span text, reading *r)
{
    for (size_t number = 1; text.n && r->doubtful.n < API_KEYS_MAX; number++) {
        span line = take(&text, in_line), rest;
        diag why;
        bool is_first = r->keys.n + r->doubtful.n == 0;
        take(&line, in_gap);
        if (!is_over(line) && !(is_first && is_header(line)) &&
            read_line(line, number, &r->keys, &why) != OK) {
            rest = line;
            span name = take(&rest, in_name);
            vec_push(&r->doubtful, mem_copy(name.at, name.n));
            diag_prefix(&why, "%s, line %zu", path, number);
            r->failure = r->failure.code == OK ? why : r->failure;
        }
        size_t end = span_starts_with(text, span_of("\r\n")) ? 2 : text.n > 0;
        text = (span){text.at + end, text.n - end};
    }
}

static bool may_still_be_listed(const named_key *old, const reading *r)
{
    vec_foreach (const named_key, listed, &r->keys)
        if (digest_equal(listed->key, old->key))
            return true;
    for (size_t i = 0; i < r->doubtful.n; i++)
        if (strcmp(r->doubtful.at[i], old->name) == 0)
            return true;
    return r->keys.n == 0;
}

/* A mistake on one line must not keep alive a key that was taken off another. */
static void put_in_force(api_keys *k, reading *r)
{
    key_list next = {0};
    if (r->failure.code == OK)
        vec_append(&next, r->keys.at, r->keys.n);
    for (size_t i = 0; r->failure.code != OK && i < k->keys.n; i++)
        if (may_still_be_listed(&k->keys.at[i], r))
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

bool api_keys_changed(api_keys *k)
{
    struct stat before = k->seen;
    return stat(k->path, &k->seen) == 0 && S_ISREG(k->seen.st_mode) &&
           same_state(&k->seen, &before) && !same_state(&k->seen, &k->read);
}

status api_keys_reload(api_keys *k, size_t *n_keys, diag *err)
{
    stat(k->path, &k->read);
    buf text = {0};
    reading r = {0};
    if (file_read_text(k->path, API_KEYS_MAX_FILE_BYTES, &text, &r.failure) == OK)
        read_keys(k->path, skip_byte_order_mark(buf_span(&text)), &r);
    if (text.n)
        sodium_memzero(text.at, text.n);
    buf_free(&text);
    put_in_force(k, &r);
    vec_free(&r.keys);
    str_list_free(&r.doubtful);
    *n_keys = k->keys.n;
    *err = r.failure;
    return err->code;
}

status api_keys_open(const char *path, api_keys **out, diag *err)
{
    api_keys *k = mem_new(1, sizeof *k);
    k->path = str_copy(path);
    pthread_mutex_init(&k->lock, NULL);
    size_t n_keys;
    status s = api_keys_reload(k, &n_keys, err);
    if (s == OK && n_keys == 0)
        s = diag_set(err, ERR_BAD_INPUT, "%s has no keys", path);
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
