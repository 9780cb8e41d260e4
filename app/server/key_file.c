#include "app/server/key_file.h"

#include <ctype.h>
#include <strings.h>

enum { LONGEST_TITLE = 32 };

#define LETTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"
#define DIGITS "0123456789"
#define GAP " \t"
#define QUOTES "\"'"
#define SEPARATORS GAP ":=,"
#define IN_NAME LETTERS DIGITS "._@-"
/* Quotes and commas are left out, since they are more likely punctuation than part of a key. */
#define IN_KEY LETTERS DIGITS "!#$%&()*+-./:<=>?@[\\]^_`{|}~"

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

void key_file_parse(const char *path, span text, key_file *r)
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

bool key_file_lists(const key_file *r, const named_key *old)
{
    vec_foreach (const named_key, listed, &r->keys)
        if (digest_equal(listed->key, old->key))
            return true;
    vec_foreach (const named_key, listed, &r->misspelt)
        if (digest_equal(listed->key, old->key) && strcmp(listed->name, old->name) == 0)
            return true;
    return false;
}

void key_file_free(key_file *r)
{
    vec_free(&r->keys);
    vec_free(&r->misspelt);
}

bool key_is_printable(span key)
{
    return span_take(&key, IN_KEY QUOTES ",;").n && !key.n;
}

bool key_is_weak(span key)
{
    digest unused;
    return read_key(key, &unused, &(diag){0}) != OK;
}
