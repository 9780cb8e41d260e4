/* utf8proc decomposes and composes. The ordering of marks between the two is done here, since its
 * own is quadratic. */
#include "pipeline/text/tokenizer/nfc.h"

#include "base/mem.h"
#include "pipeline/text/characters.h"

enum {
    FIRST_MARK = 0x300, /* every character below is normalized, and joins nothing before it */
    LONGEST_DECOMPOSITION = 4,
    HANGUL_T_BASE = 0x11a7, /* utf8proc 2.8 takes this vowel for "no final", and drops it */
    CHARACTER_BITS = 21,
};

typedef struct {
    VEC(int32_t) characters; /* decomposed, and waiting to be composed */
    VEC(uint64_t) keys;
} segment;

static int combining_class(int32_t c)
{
    return utf8proc_get_property(c)->combining_class;
}

/* By class, then by place, which makes the sort stable. */
static void sort_marks(segment *s, int32_t *marks, size_t n)
{
    vec_reserve(&s->keys, n);
    for (size_t i = 0; i < n; i++)
        s->keys.at[i] =
            (uint64_t)combining_class(marks[i]) << 56 | i << CHARACTER_BITS | (uint64_t)marks[i];
    sort_numbers(s->keys.at, n);
    for (size_t i = 0; i < n; i++)
        marks[i] = (int32_t)(s->keys.at[i] & ((1 << CHARACTER_BITS) - 1));
}

static void order_marks(segment *s)
{
    for (size_t start = 0, end; start < s->characters.n; start = end + 1) {
        for (end = start; end < s->characters.n && combining_class(s->characters.at[end]);)
            end++;
        if (end - start > 1)
            sort_marks(s, s->characters.at + start, end - start);
    }
}

static void compose_segment(segment *s, buf *out)
{
    order_marks(s);
    vec_reserve(&s->characters, s->characters.n + 1); /* reencode ends its bytes with a NUL */
    utf8proc_ssize_t bytes = utf8proc_reencode(s->characters.at, (utf8proc_ssize_t)s->characters.n,
                                               UTF8PROC_COMPOSE | UTF8PROC_STABLE);
    buf_add(out, s->characters.at, (size_t)bytes);
    s->characters.n = 0;
}

static void decompose(segment *s, int32_t c)
{
    vec_reserve(&s->characters, s->characters.n + LONGEST_DECOMPOSITION);
    s->characters.n += (size_t)utf8proc_decompose_char(
        c, s->characters.at + s->characters.n, LONGEST_DECOMPOSITION, UTF8PROC_DECOMPOSE, NULL);
}

static bool is_plain(span text, size_t at)
{
    return at == text.n || character_next(text, &at) < FIRST_MARK;
}

void nfc_add(buf *out, span text)
{
    segment s = {0};
    size_t done = 0; /* the text before this is in `out` or in the segment */
    for (size_t at = 0; at < text.n;) {
        size_t start = at;
        int32_t c = character_next(text, &at);
        bool ends_segment = is_plain(text, at);
        if (c < FIRST_MARK && ends_segment)
            continue;
        buf_add_span(out, span_between(text, done, start));
        done = at;
        if (c == HANGUL_T_BASE)
            compose_segment(&s, out);
        decompose(&s, c);
        if (ends_segment)
            compose_segment(&s, out);
    }
    buf_add_span(out, span_between(text, done, text.n));
    vec_free(&s.characters);
    vec_free(&s.keys);
}

void nfd_add(buf *out, span text)
{
    segment s = {0};
    for (size_t at = 0; at < text.n;) {
        decompose(&s, character_next(text, &at));
        if (!is_plain(text, at))
            continue;
        order_marks(&s);
        for (size_t i = 0; i < s.characters.n; i++)
            character_add(out, s.characters.at[i]);
        s.characters.n = 0;
    }
    vec_free(&s.characters);
    vec_free(&s.keys);
}
