#include "pipeline/text/tokenizer/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <ctype.h>
#include <pcre2.h>

#include "base/mem.h"

/* Published patterns pass over a run of text about three times. */
enum { STEPS_AT_LEAST = 1 << 16, STEPS_PER_BYTE = 16 };

/* Unicode's White_Space. PCRE2's own \s also has U+180E. */
#define WHITE_SPACE "\\t-\\r\\x{85}\\p{Z}"
#define DIGITS "0123456789"
#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"

struct pattern {
    pcre2_code *code;
};

struct matcher {
    pcre2_match_data *data;
    pcre2_match_context *limits;
};

/* Each take_ function translates one element at `at`, and returns false if it is not accepted. */
typedef struct {
    const char *at; /* ends in NUL */
    bool in_class;
    buf out;
} translation;

static bool take_as(translation *t, size_t n, const char *text)
{
    buf_add_text(&t->out, text);
    t->at += n;
    return true;
}

static bool take(translation *t, size_t n)
{
    buf_add(&t->out, t->at, n);
    t->at += n;
    return true;
}

static bool is_one_of(char c, const char *set)
{
    return c && strchr(set, c);
}

/* Only general categories, such as \p{L} and \p{Lu}: the two libraries disagree on scripts. */
static bool take_property(translation *t)
{
    const char *s = t->at;
    if (s[2] != '{' || !is_one_of(s[3], "CLMNPSZ"))
        return false;
    size_t end = islower((uint8_t)s[4]) ? 5 : 4;
    return s[end] == '}' && take(t, end + 1);
}

static bool take_escape(translation *t)
{
    char c = t->at[1];
    if (c == 's')
        return take_as(t, 2, t->in_class ? WHITE_SPACE : "[" WHITE_SPACE "]");
    if (c == 'S')
        return !t->in_class && take_as(t, 2, "[^" WHITE_SPACE "]");
    if (c == 'p' || c == 'P')
        return take_property(t);
    return (is_one_of(c, "dDfnrt") || ispunct((uint8_t)c)) && take(t, 2);
}

/* Oniguruma nests and intersects classes. */
static bool take_in_class(translation *t)
{
    t->in_class = *t->at != ']';
    return *t->at != '[' && strncmp(t->at, "&&", 2) != 0 && take(t, 1);
}

static bool take_class_start(translation *t)
{
    size_t n = t->at[1] == '^' ? 2 : 1;
    t->in_class = true;
    return t->at[n] != ']' && take(t, n);
}

static bool take_group_start(translation *t)
{
    if (strncmp(t->at, "(?i:", 4) == 0) /* properties ignore case in only one of the two */
        return t->at[4 + strspn(t->at + 4, LETTERS "'|[]")] == ')' && take(t, 4);
    if (t->at[1] == '?')
        return is_one_of(t->at[2], ":=!") && take(t, 3);
    return t->at[1] != '*' && take(t, 1);
}

/* {2}, {2,} or {1,3}. Oniguruma reads a + or ? after some of these as a second repeat. */
static bool take_count(translation *t)
{
    size_t end = 1 + strspn(t->at + 1, DIGITS ",");
    return isdigit((uint8_t)t->at[1]) && t->at[end] == '}' && !is_one_of(t->at[end + 1], "+?") &&
           take(t, end + 1);
}

static bool take_element(translation *t)
{
    if (*t->at == '\\')
        return take_escape(t);
    if (t->in_class)
        return take_in_class(t);
    switch (*t->at) {
    case '[':
        return take_class_start(t);
    case '(':
        return take_group_start(t);
    case ')': /* a repeated group costs stack in step with the text, and may cost exponential time
               */
        return !is_one_of(t->at[1], "*+{") && take(t, 1);
    case '{':
        return take_count(t);
    case '.':
        return take_as(t, 1, "[^\\n]");
    default:
        return !is_one_of(*t->at, "^$") && take(t, 1);
    }
}

static status compile(span source, uint32_t options, pattern *p, diag *err)
{
    int why;
    PCRE2_SIZE where;
    p->code = pcre2_compile((PCRE2_SPTR)source.at, source.n, options, &why, &where, NULL);
    if (!p->code) {
        PCRE2_UCHAR message[160];
        pcre2_get_error_message(why, message, sizeof message);
        return diag_set(err, ERR_BAD_MODEL, "the pattern is not valid: %s", (char *)message);
    }
    uint32_t matches_empty;
    pcre2_pattern_info(p->code, PCRE2_INFO_MATCHEMPTY, &matches_empty);
    if (matches_empty)
        return diag_set(err, ERR_BAD_MODEL, "a pattern that matches empty text is not supported");
    pcre2_jit_compile(p->code, PCRE2_JIT_COMPLETE); /* if this fails, PCRE2 interprets */
    return OK;
}

static status compile_regex(const char *source, pattern *p, diag *err)
{
    translation t = {.at = source};
    while (*t.at && take_element(&t))
        ;
    status s =
        *t.at ? diag_set(err, ERR_BAD_MODEL, "the regex syntax at \"%.12s\" is not supported", t.at)
              : compile(buf_span(&t.out), PCRE2_UTF | PCRE2_UCP, p, err);
    buf_free(&t.out);
    return s;
}

status pattern_new(span source, bool literal, pattern **out, diag *err)
{
    *out = mem_new(1, sizeof **out);
    if (source.n > PATTERN_MAX_BYTES || memchr(source.at, '\0', source.n))
        return diag_set(err, ERR_BAD_MODEL, "the pattern holds NUL, or more than %d bytes",
                        PATTERN_MAX_BYTES);
    if (literal)
        return compile(source, PCRE2_UTF | PCRE2_LITERAL, *out, err);
    char *text = mem_copy(source.at, source.n);
    status s = compile_regex(text, *out, err);
    free(text);
    return s;
}

void pattern_free(pattern *p)
{
    if (p)
        pcre2_code_free(p->code);
    free(p);
}

static void *allocate(size_t size, void *context)
{
    (void)context;
    return mem_new(1, size);
}

static void release(void *memory, void *context)
{
    (void)context;
    free(memory);
}

matcher *matcher_new(void)
{
    pcre2_general_context *memory = pcre2_general_context_create(allocate, release, NULL);
    matcher *m = mem_new(1, sizeof *m);
    m->data = pcre2_match_data_create(1, memory);
    m->limits = pcre2_match_context_create(memory);
    pcre2_general_context_free(memory);
    return m;
}

void matcher_free(matcher *m)
{
    if (!m)
        return;
    pcre2_match_data_free(m->data);
    pcre2_match_context_free(m->limits);
    free(m);
}

status pattern_find(const pattern *p, matcher *m, span text, size_t from, text_range *out,
                    diag *err)
{
    size_t steps = STEPS_AT_LEAST + STEPS_PER_BYTE * (text.n - from);
    pcre2_set_match_limit(m->limits, (uint32_t)MIN(steps, UINT32_MAX));
    /* Without NO_UTF_CHECK, every call would read to the end of the text. */
    int result = pcre2_match(p->code, (PCRE2_SPTR)text.at, text.n, from, PCRE2_NO_UTF_CHECK,
                             m->data, m->limits);
    if (result < 0 && result != PCRE2_ERROR_NOMATCH)
        return diag_set(err, ERR_BAD_MODEL,
                        "the regex in tokenizer.json backtracks too much on this text");
    const PCRE2_SIZE *ends = pcre2_get_ovector_pointer(m->data);
    *out = result < 0 ? (text_range){text.n, text.n} : (text_range){ends[0], ends[1]};
    return OK;
}

void pattern_versions(char library[32], char unicode[32])
{
    pcre2_config(PCRE2_CONFIG_VERSION, library);
    library[strcspn(library, " ")] = '\0'; /* a date follows */
    pcre2_config(PCRE2_CONFIG_UNICODE_VERSION, unicode);
}
