#include "app/server/api_keys.h"

#include <ctype.h>
#include <errno.h>
#include <pthread.h>
#include <sodium.h>
#include <strings.h>
#include <sys/stat.h>

#include "base/file.h"
#include "base/hash.h"
#include "base/mem.h"
#include "base/utf8.h"

enum { LONGEST_TITLE = 32 };

#define LETTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"
#define DIGITS "0123456789"
#define GAP " \t"
#define QUOTES "\"'"
#define SEPARATORS GAP ":=,"
#define IN_NAME LETTERS DIGITS "._@-"
/* Quotes and commas are left out, since they are more likely punctuation than part of a key. */
#define IN_KEY LETTERS DIGITS "!#$%&()*+-./:<=>?@[\\]^_`{|}~"

typedef struct {
    char name[API_KEY_MAX_NAME + 1];
    digest key;
    size_t line;
} named_key;

typedef VEC(named_key) key_list;

struct api_keys {
    char *path; /* NULL for a list */
    bool is_pipe, has_weak_key;
    pthread_mutex_t lock; /* guards `keys` */
    key_list keys;
    /* The file when it was last read, and when it was last looked at; zeros if it was gone. */
    struct stat read, seen;
};

static bool is_over(span rest)
{
    span_take(&rest, GAP);
    return rest.n == 0 || rest.at[0] == '#';
}

static bool is_one_of(span word, const char *const *words)
{
    for (; *words; words++)
        if (strlen(*words) == word.n && strncasecmp(word.at, *words, word.n) == 0)
            return true;
    return false;
}

static const char *const key_titles[] = {"credential", "digest", "hash",   "key",   "passphrase",
                                         "password",   "secret", "sha256", "token", NULL};
static const char *const name_titles[] = {
    "account", "app",   "application", "caller",  "client", "customer", "id",   "label",
    "name",    "owner", "project",     "service", "team",   "tenant",   "user", NULL};

/* Whether it is made of `words` alone, as api_token is, or "API Key". */
static bool is_title(span text, const char *const *words)
{
    static const char *const fillers[] = {"access", "api",   "auth", "bearer", "client",
                                          "string", "value", "_",    "-",      ".",
                                          " ",      "s",     NULL};
    for (size_t n = 1; text.n <= LONGEST_TITLE && n <= text.n; n++) {
        span word = {text.at, n};
        if ((is_one_of(word, words) || is_one_of(word, fillers)) &&
            (n == text.n || is_title((span){text.at + n, text.n - n}, words)))
            return true;
    }
    return false;
}

static bool has_one_of(span text, const char *const *words)
{
    for (size_t start = 0; start < text.n; start++)
        for (size_t n = 1; start + n <= text.n; n++)
            if (is_one_of((span){text.at + start, n}, words))
                return true;
    return false;
}

/* No list has every title, so a pair such as name,openai_token is judged by both its halves. */
static bool may_be_header(span name, span key)
{
    span rest = key;
    span_take(&rest, LETTERS "_-.");
    if (rest.n || key.n > LONGEST_TITLE)
        return false;
    if (is_title(name, name_titles))
        return has_one_of(key, key_titles) || is_one_of(name, (const char *[]){"name", NULL});
    return is_title(name, key_titles) && has_one_of(key, name_titles);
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

static bool is_placeholder(span text)
{
    static const char *const words[] = {"deactivated", "disabled",  "inactive", "placeholder",
                                        "redacted",    "suspended", NULL};
    char first = text.at[0];
    size_t variable = strspn(text.at + 1, "ABCDEFGHIJKLMNOPQRSTUVWXYZ_0123456789");
    return (strchr("${<[", first) && strchr("}>])", text.at[text.n - 1])) ||
           (first == '%' && text.at[text.n - 1] == '%') ||
           (first == '$' && !isdigit((unsigned char)text.at[1]) && variable == text.n - 1) ||
           strspn(text.at, "*xX.") == text.n || is_one_of(text, words);
}

/* What stands for a key must not become one: whoever has seen the file would get in. */
static status read_key(span text, digest *out, diag *err)
{
    static const char *const ours[] = {"sha256", "sha-256", NULL};
    static const char *const others[] = {"md5",    "sha1",    "sha-1",    "sha224",  "sha384",
                                         "sha512", "sha-512", "sha3-256", "blake2b", "blake3",
                                         "bcrypt", "scrypt",  "argon2",   "pbkdf2",  NULL};
    span rest = text, scheme = span_take(&rest, LETTERS DIGITS "-");
    bool is_labelled = rest.n && strchr(":=", rest.at[0]);
    if (is_labelled && is_one_of(scheme, ours))
        return read_digest((span){rest.at + 1, rest.n - 1}, out, err);
    /* As crypt and htpasswd write them: $2y$..., and {SHA}... */
    bool is_crypt = (text.at[0] == '$' && memchr(text.at + 1, '$', MIN(text.n - 1, 9))) ||
                    (text.at[0] == '{' && memchr(text.at, '}', MIN(text.n - 1, 9)));
    if (is_placeholder(text))
        return diag_set(err, ERR_BAD_INPUT, "that is a placeholder, and no key");
    if (is_crypt || (is_labelled && is_one_of(scheme, others)))
        return diag_set(err, ERR_BAD_INPUT, "the only digest that is read is sha256:HEX");
    if (is_title(text, key_titles))
        return diag_set(err, ERR_BAD_INPUT, "that is the title of a column, and no key");
    if (text.n < API_KEY_MIN_BYTES)
        return diag_set(err, ERR_BAD_INPUT, "a key needs at least %d characters",
                        API_KEY_MIN_BYTES);
    *out = sha256(text);
    return OK;
}

typedef struct {
    key_list keys;
    key_list misspelt; /* on bad lines that still begin with a name and a key */
    size_t n_bad;
    diag failure; /* the first */
} reading;

/* A table's first line, whose last column is titled as one of keys. */
static bool is_header(span line)
{
    const char *comment = memchr(line.at, '#', line.n);
    if (comment && isblank((unsigned char)comment[-1])) /* or it is part of a key */
        line.n = (size_t)(comment - line.at);
    const char *comma = memrchr(line.at, ',', line.n);
    if (comma)
        line = (span){comma, line.n - (size_t)(comma - line.at)};
    span_take(&line, IN_NAME);
    return span_take(&line, SEPARATORS).n && is_title(line, key_titles);
}

static status read_line(span rest, size_t line, key_list *keys, diag *err)
{
    span name = span_take(&rest, IN_NAME), separator = span_take(&rest, SEPARATORS);
    span key = is_over(rest) ? span_of("") : span_take(&rest, IN_KEY);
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
    if (may_be_header(name, key))
        return diag_set(err, ERR_BAD_INPUT,
                        "that could be the title of a column; put # before it, or draw a key at "
                        "random");
    for (size_t i = 0; i < keys->n; i++)
        if (digest_equal(keys->at[i].key, entry.key))
            return diag_set(err, ERR_BAD_INPUT, "line %zu has the same key", keys->at[i].line);
    vec_push(keys, entry);
    return OK;
}

/* As a spreadsheet may save a good line: quoted, with semicolons, or with another column. */
static void note_misspelt(span rest, key_list *misspelt)
{
    span_take(&rest, QUOTES);
    span name = span_take(&rest, IN_NAME);
    span_take(&rest, SEPARATORS QUOTES ";");
    span key = span_take(&rest, IN_KEY);
    named_key entry = {0};
    diag no_key;
    if (name.n && key.n && read_key(key, &entry.key, &no_key) == OK) {
        memcpy(entry.name, name.at, MIN(name.n, API_KEY_MAX_NAME));
        vec_push(misspelt, entry);
    }
}

static void read_keys(const char *path, span text, reading *r)
{
    for (size_t number = 1; text.n && r->n_bad < API_KEYS_MAX; number++) {
        span line = {text.at, 0};
        while (line.n < text.n && text.at[line.n] != '\n' && text.at[line.n] != '\r')
            line.n++;
        text = (span){text.at + line.n, text.n - line.n};
        diag why;
        bool is_first = r->keys.n + r->n_bad == 0;
        span_take(&line, GAP);
        if (!is_over(line) && !(is_first && is_header(line)) &&
            read_line(line, number, &r->keys, &why) != OK) {
            r->n_bad++;
            note_misspelt(line, &r->misspelt);
            diag_prefix(&why, "%s, line %zu", path, number);
            r->failure = r->failure.code == OK ? why : r->failure;
        }
        size_t end = span_starts_with(text, span_of("\r\n")) ? 2 : text.n > 0;
        text = (span){text.at + end, text.n - end};
    }
}

static bool is_still_listed(const named_key *old, const reading *r)
{
    vec_foreach (const named_key, listed, &r->keys)
        if (digest_equal(listed->key, old->key))
            return true;
    vec_foreach (const named_key, listed, &r->misspelt)
        if (digest_equal(listed->key, old->key) && strcmp(listed->name, old->name) == 0)
            return true;
    return false;
}

/* No mistake keeps alive a key that was taken off. */
static void put_in_force(api_keys *k, reading *r)
{
    key_list next = {0};
    if (r->failure.code == OK)
        vec_append(&next, r->keys.at, r->keys.n);
    for (size_t i = 0; r->failure.code != OK && i < k->keys.n; i++)
        if (is_still_listed(&k->keys.at[i], r))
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
    reading r = {0};
    status s = file_read(k->path, API_KEYS_MAX_FILE_BYTES, &text, &r.failure);
    if (s == OK) {
        utf8_check(k->path, buf_span(&text), &r.failure);
        read_keys(k->path, skip_byte_order_mark(buf_span(&text)), &r);
    }
    if (text.n)
        sodium_memzero(text.at, text.n);
    buf_free(&text);
    if (s == OK || is_deleted)
        put_in_force(k, &r);
    vec_free(&r.keys);
    vec_free(&r.misspelt);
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
    span rest = key;
    span_take(&rest, IN_KEY QUOTES ",;");
    if (!key.n || rest.n)
        return diag_set(err, ERR_BAD_INPUT,
                        "an API key is empty, or has a space or a character that is not ASCII");
    named_key entry;
    k->has_weak_key |= read_key(key, &entry.key, &(diag){0}) != OK;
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
