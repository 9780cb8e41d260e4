#include "base/unicode/normal.h"

#include "base/unicode/characters.h"
#include "base/unicode/properties.h"
#include "base/utf8.h"

typedef struct {
    int32_t whole, first, second; /* `second` may be 0 */
} decomposition;

/* `decompositions` is in the order of `whole`. `compositions` has the places of those that NFC puts
 * together again, in the order of their parts. */
#include "base/unicode/tables/normalization.inc"

/* Hangul is in neither. A syllable is a lead and a vowel, and perhaps a tail. */
enum { LEAD = 0x1100, VOWEL = 0x1161, NO_TAIL = 0x11a7, SYLLABLE = 0xac00 };
enum { LEADS = 19, VOWELS = 21, TAILS = 28, SYLLABLES = LEADS * VOWELS * TAILS };

static bool is_within(int32_t c, int32_t first, int32_t count)
{
    return first <= c && c < first + count;
}

static int combining_class(int32_t c)
{
    return unicode_properties_of(c).combining_class;
}

static int compare_wholes(const void *key, const void *item)
{
    return *(const int32_t *)key - ((const decomposition *)item)->whole;
}

static int compare_parts(const void *key, const void *item)
{
    const decomposition *a = key, *b = &decompositions[*(const uint16_t *)item];
    return a->first != b->first ? a->first - b->first : a->second - b->second;
}

/* What the two make together, or -1. */
static int32_t composition(int32_t first, int32_t second)
{
    if (!unicode_has(second, UNICODE_UNSETTLED_IN_NFC))
        return -1;
    if (is_within(first, LEAD, LEADS) && is_within(second, VOWEL, VOWELS))
        return SYLLABLE + ((first - LEAD) * VOWELS + second - VOWEL) * TAILS;
    if (is_within(first, SYLLABLE, SYLLABLES) && (first - SYLLABLE) % TAILS == 0 &&
        is_within(second, NO_TAIL + 1, TAILS - 1))
        return first + second - NO_TAIL;
    const uint16_t *place =
        bsearch(&(decomposition){.first = first, .second = second}, compositions,
                COUNT_OF(compositions), sizeof *place, compare_parts);
    return place ? decompositions[*place].whole : -1;
}

/* Of a character that decomposes. */
static decomposition decomposition_of(int32_t c)
{
    int32_t syllable = c - SYLLABLE, tail = syllable % TAILS;
    if (!is_within(c, SYLLABLE, SYLLABLES))
        return *(const decomposition *)bsearch(&c, decompositions, COUNT_OF(decompositions),
                                               sizeof *decompositions, compare_wholes);
    if (tail)
        return (decomposition){c, c - tail, NO_TAIL + tail};
    return (decomposition){c, LEAD + syllable / TAILS / VOWELS, VOWEL + syllable / TAILS % VOWELS};
}

static void add_decomposed(normal_pass *pass, int32_t c, uint32_t sources)
{
    if (!unicode_has(c, UNICODE_DECOMPOSES)) {
        vec_push(&pass->characters, (normal_character){c, sources, pass->characters.n});
        return;
    }
    decomposition parts = decomposition_of(c);
    add_decomposed(pass, parts.first, sources);
    if (parts.second)
        add_decomposed(pass, parts.second, 0);
}

/* By class, then by place, which makes the sort stable. */
static int compare_marks(const void *left, const void *right)
{
    const normal_character *a = left, *b = right;
    int order = combining_class(a->c) - combining_class(b->c);
    return order ? order : (a->place > b->place) - (a->place < b->place);
}

static void order_marks(normal_pass *pass)
{
    normal_character *all = pass->characters.at;
    for (size_t start = 0, end; start < pass->characters.n; start = end + 1) {
        for (end = start; end < pass->characters.n && combining_class(all[end].c);)
            end++;
        if (end - start > 1)
            qsort(all + start, end - start, sizeof *all, compare_marks);
    }
}

/* A character joins the last starter unless one of its own class or higher stands between. */
static void compose(normal_pass *pass)
{
    normal_character *all = pass->characters.at, *starter = NULL;
    size_t kept = 0;
    int last_class = -1; /* of what was kept since the starter */
    for (size_t i = 0; i < pass->characters.n; i++) {
        int class = combining_class(all[i].c);
        int32_t joined = starter && last_class < class ? composition(starter->c, all[i].c) : -1;
        if (joined >= 0) {
            *starter =
                (normal_character){.c = joined, .sources = starter->sources + all[i].sources};
            continue;
        }
        if (class == 0)
            starter = &all[kept];
        last_class = class ? class : -1;
        all[kept++] = all[i];
    }
    pass->characters.n = kept;
}

/* Whether the character at *at is normalized, and joins nothing before it. Moves past it. */
static bool is_settled(const normal_pass *pass, size_t *at)
{
    int32_t c = character_next(pass->text, at);
    return c < 0x80 || !(unicode_has(c, UNICODE_UNSETTLED_IN_NFC) ||
                         (!pass->composes && unicode_has(c, UNICODE_DECOMPOSES)));
}

/* A stretch is a run of characters that are not settled, with the one before them. */
static bool find_stretch(normal_pass *pass)
{
    size_t at = pass->start = pass->end;
    for (size_t before = at;; pass->start = before, before = at) {
        if (at == pass->text.n)
            return false;
        if (!is_settled(pass, &at))
            break;
    }
    do
        pass->end = at;
    while (at < pass->text.n && !is_settled(pass, &at));
    return true;
}

bool normal_next(normal_pass *pass)
{
    if (!find_stretch(pass)) {
        vec_free(&pass->characters);
        return false;
    }
    pass->characters.n = 0;
    for (size_t at = pass->start; at < pass->end;)
        add_decomposed(pass, character_next(pass->text, &at), 1);
    order_marks(pass);
    if (pass->composes)
        compose(pass);
    return true;
}

void nfc_add(buf *out, span text)
{
    size_t done = 0;
    normal_pass pass = {.text = {text.at, utf8_valid_prefix(text.at, text.n)}, .composes = true};
    for (; normal_next(&pass); done = pass.end) {
        buf_add_span(out, span_between(text, done, pass.start));
        vec_foreach (const normal_character, made, &pass.characters)
            character_add(out, made->c);
    }
    buf_add_span(out, span_between(text, done, text.n));
}
