#include "text/jinja/compare.h"

#include "base/mem.h"
#include "text/jinja/unicode.h"

static bool in_order(comparison how, long double a, long double b)
{
    return how == CMP_LT ? a < b : how == CMP_LE ? a <= b : how == CMP_GT ? a > b : a >= b;
}

static bool ordered(jinja_state *s, comparison how, value a, value b)
{
    while (jv_is_list(a) && a.kind == b.kind) {
        size_t same = jv_common_prefix(s, a.seq, b.seq);
        if (same == a.seq->n || same == b.seq->n)
            return in_order(how, a.seq->n, b.seq->n);
        a = jv_at(a.seq, same);
        b = jv_at(b.seq, same);
    }
    if (jv_is_number(a) && jv_is_number(b))
        return in_order(how, jv_exactly(a), jv_exactly(b));
    if (a.kind != V_STRING || b.kind != V_STRING)
        jinja_fail(s, "cannot order %s and %s", jv_type_name(a), jv_type_name(b));
    /* UTF-8 sorts as its code points do. */
    size_t n = MIN(a.text.n, b.text.n);
    jinja_spend_bytes(s, n);
    int sign = memcmp(a.text.at, b.text.at, n);
    return sign ? in_order(how, sign, 0) : in_order(how, a.text.n, b.text.n);
}

static bool contains(jinja_state *s, value whole, value part)
{
    if (whole.kind == V_STRING)
        return jinja_find(s, whole.text, jv_as_text(s, part)) != NULL;
    if (whole.kind == V_DICT)
        return jv_lookup(s, whole.dict, part).kind != V_ABSENT;
    sequence q = jv_iterate(s, whole);
    for (size_t i = 0; i < q.n; i++) {
        if (!jv_equal(s, jv_at(&q, i), part))
            continue;
        if (whole.kind == V_ITERATOR) /* is read only as far as the match */
            *whole.seq = jv_skip(q, i + 1);
        return true;
    }
    return false;
}

bool jv_compare(jinja_state *s, comparison how, value a, value b)
{
    if (how == CMP_EQ || how == CMP_NE)
        return jv_equal(s, a, b) == (how == CMP_EQ);
    if (how == CMP_IN || how == CMP_NOT_IN)
        return contains(s, b, a) == (how == CMP_IN);
    return ordered(s, how, a, b);
}

/* Not qsort, which is unstable and cannot be left by longjmp. */
static void merge_sort(jinja_state *s, dict_entry *entries, dict_entry *spare, size_t n,
                       comparison before)
{
    if (n < 2)
        return;
    size_t half = n / 2, left = 0, right = half;
    merge_sort(s, entries, spare, half, before);
    merge_sort(s, entries + half, spare, n - half, before);
    jinja_spend(s, n);
    memcpy(spare, entries, half * sizeof *spare);
    for (size_t i = 0; left < half; i++) {
        bool take_right = right < n && ordered(s, before, entries[right].key, spare[left].key);
        entries[i] = take_right ? entries[right++] : spare[left++];
    }
}

void jv_sort(jinja_state *s, dict_entry *entries, size_t n, bool reverse)
{
    merge_sort(s, entries, jinja_new(s, n / 2, sizeof *entries), n, reverse ? CMP_GT : CMP_LT);
}
