#include "library/flags/flags.h"

#include <ctype.h>

#include "base/number.h"
#include "base/utf8.h"

const flag *flag_named(const flag *const *lists, span name)
{
    for (size_t i = 0; i < MAX_FLAG_LISTS && lists[i]; i++)
        for (const flag *f = lists[i]; f->name; f++)
            if (span_is(name, f->name))
                return f;
    return NULL;
}

static const flag *find_flag(const flag *const *lists, span word)
{
    if (word.at[1] == '-')
        return flag_named(lists, (span){word.at + 2, word.n - 2});
    for (size_t i = 0; word.n == 2 && i < MAX_FLAG_LISTS && lists[i]; i++)
        for (const flag *f = lists[i]; f->name; f++)
            if (word.at[1] == f->letter)
                return f;
    return NULL;
}

/* A path is bytes. Any other value may be signed, stored or compared, as UTF-8. */
static status check_encoding(const flag *f, const char *value, diag *err)
{
    static const char *const paths[] = {"FILE", "DIR", "MODEL", "BUNDLE"};
    for (size_t i = 0; i < COUNT_OF(paths); i++)
        if (strcmp(f->value, paths[i]) == 0)
            return OK;
    char *name = str_format("--%s", f->name);
    status s = utf8_check(name, span_of(value), err);
    free(name);
    return s;
}

/* Takes the flag at argv[*at], and its value. */
static status take_flag(const flag *const *lists, int argc, char **argv, int *at, args *out,
                        diag *err)
{
    span word = {argv[*at], strcspn(argv[*at], "=")};
    const char *value = word.at[word.n] ? word.at + word.n + 1 : NULL;
    const flag *f = find_flag(lists, word);
    if (!f)
        return diag_set(err, ERR_BAD_INPUT, "unknown flag %.*s", (int)word.n, word.at);
    if (!f->value && value)
        return diag_set(err, ERR_BAD_INPUT, "--%s takes no value", f->name);
    if (f->value && !value) {
        if (++*at == argc)
            return diag_set(err, ERR_BAD_INPUT, "--%s needs a value: %s", f->name, f->value);
        value = argv[*at];
    }
    if (f->value)
        TRY(check_encoding(f, value, err));
    if (f->value && !f->repeats && args_has(out, f->name))
        return diag_set(err, ERR_BAD_INPUT, "--%s is given twice", f->name);
    vec_push(&out->given, (given_flag){f, value ? value : ""});
    return OK;
}

status args_parse(const flag *const *lists, int argc, char **argv, args *out, diag *err)
{
    bool flags_ended = false;
    for (int at = 0; at < argc; at++) {
        const char *word = argv[at];
        if (flags_ended || word[0] != '-' || !word[1])
            vec_push(&out->operands, word);
        else if (strcmp(word, "--") == 0)
            flags_ended = true;
        else if (strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0)
            out->wants_help = true;
        else
            TRY(take_flag(lists, argc, argv, &at, out, err));
    }
    return OK;
}

void args_free(args *a)
{
    vec_free(&a->operands);
    vec_free(&a->given);
}

const char *args_nth(const args *a, const char *name, size_t n)
{
    for (size_t i = 0; i < a->given.n; i++)
        if (strcmp(a->given.at[i].flag->name, name) == 0 && n-- == 0)
            return a->given.at[i].value;
    return NULL;
}

const char *args_text(const args *a, const char *name)
{
    return args_nth(a, name, 0);
}

bool args_has(const args *a, const char *name)
{
    return args_text(a, name) != NULL;
}

size_t args_count(const args *a, const char *name)
{
    size_t n = 0;
    while (args_nth(a, name, n))
        n++;
    return n;
}

status args_int(const args *a, const char *name, int32_t least, int32_t most, int32_t *out,
                diag *err)
{
    const char *text = args_text(a, name);
    if (!text)
        return OK;
    char *end;
    long long value = strtoll(text, &end, 10);
    if (end == text || *end || value < least || value > most)
        return diag_set(err, ERR_BAD_INPUT,
                        "--%s is \"%s\", but must be a whole number from %d to %d", name, text,
                        least, most);
    *out = (int32_t)value;
    return OK;
}

status args_u64(const args *a, const char *name, uint64_t *out, diag *err)
{
    const char *text = args_text(a, name);
    if (text && !decimal_parse(span_of(text), out))
        return diag_set(err, ERR_BAD_INPUT,
                        "--%s is \"%s\", but must be a whole number from 0 to 2^64 - 1", name,
                        text);
    return OK;
}

status args_real(const args *a, const char *name, double least, double most, double *out, diag *err)
{
    const char *text = args_text(a, name);
    if (!text)
        return OK;
    char *end;
    double value = strtod(text, &end);
    if (end == text || *end || !(value >= least && value <= most))
        return diag_set(err, ERR_BAD_INPUT, "--%s is \"%s\", but must be a number from %g to %g",
                        name, text, least, most);
    *out = value;
    return OK;
}

status args_size(const args *a, const char *name, size_t least, size_t *out, diag *err)
{
    static const char units[] = "KMGT";
    const char *text = args_text(a, name);
    if (!text)
        return OK;
    char *end;
    double bytes = strtod(text, &end);
    const char *unit = *end ? strchr(units, toupper((unsigned char)*end)) : NULL;
    if (unit) {
        bytes *= (double)((uint64_t)1 << 10 * (unit - units + 1));
        end += 1 + (end[1] == 'i');
    }
    if (end[*end == 'B'] || !(bytes >= (double)least && bytes <= 0x1p60))
        return diag_set(err, ERR_BAD_INPUT,
                        "--%s is \"%s\", but must be a size such as 512M or 8G, of at least %zuM",
                        name, text, least >> 20);
    *out = (size_t)bytes;
    return OK;
}
