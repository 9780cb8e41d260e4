#include "audit/record/condition.h"

#include "base/unicode/normal.h"

const own_reference own_references[N_OWN_REFERENCES] = {
    {"user", false, false},     {"safety_identifier", true, false}, {"request_id", false, false},
    {"custom_id", true, false}, {"prompt_version", false, false},   {"trace_id", false, true}};

int reference_named(span name)
{
    for (int i = 0; i < N_OWN_REFERENCES; i++)
        if (span_is(name, own_references[i].name))
            return i;
    return NO_REFERENCE;
}

span without_prefix(span text, const char *prefix)
{
    size_t n = span_starts_with(text, span_of(prefix)) ? strlen(prefix) : 0;
    return (span){text.at + n, text.n - n};
}

condition condition_of(const char *text)
{
    span key = {text, strcspn(text, "=")}, name = without_prefix(key, OWN_PREFIX);
    return (condition){reference_named(name), name.n == key.n, without_prefix(key, METADATA_PREFIX),
                       text[key.n] ? text + key.n + 1 : NULL};
}

static bool is_ascii(span text)
{
    for (size_t i = 0; i < text.n; i++)
        if ((unsigned char)text.at[i] > 0x7f)
            return false;
    return true;
}

bool same_text(span a, span b)
{
    if (span_equal(a, b) || (is_ascii(a) && is_ascii(b)))
        return span_equal(a, b);
    buf x = {0}, y = {0};
    nfc_add(&x, a);
    nfc_add(&y, b);
    bool same = span_equal(buf_span(&x), buf_span(&y));
    buf_free(&x);
    buf_free(&y);
    return same;
}

bool conditions_share_key(condition a, condition b)
{
    return a.reference == b.reference && (a.reference != NO_REFERENCE || same_text(a.path, b.path));
}
