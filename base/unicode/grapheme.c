#include "base/unicode/grapheme.h"

#include "base/mem.h"
#include "base/unicode/characters.h"

/* What a character does to its neighbours. The order is that of tools/make-unicode-tables. */
enum {
    JOINS_PREVIOUS = 1 << 0,
    JOINS_NEXT = 1 << 1,
    JOINS_NOTHING = 1 << 2,
    PICTOGRAPH = 1 << 3,
    EXTENDS_PICTOGRAPH = 1 << 4,
    CONSONANT = 1 << 5, /* of an Indic conjunct, as are the next two */
    LINKER = 1 << 6,
    EXTENDS_CONJUNCT = 1 << 7,
    HANGUL_L = 1 << 8, /* a leading consonant */
    HANGUL_V = 1 << 9, /* a vowel */
    HANGUL_T = 1 << 10,
};

enum { JOINER = 0x200d, FIRST_SYLLABLE = 0xac00, LAST_SYLLABLE = 0xd7a3, SYLLABLES_PER_VOWEL = 28 };

/* It lasts until the next. */
typedef struct {
    int32_t first;
    uint16_t traits;
} trait_run;

#include "base/unicode/tables/graphemes.inc"

static unsigned traits_of(int32_t c)
{
    if (' ' <= c && c < 0x7f)
        return 0;
    size_t low = 0, high = COUNT_OF(trait_runs);
    while (high - low > 1) {
        size_t middle = (low + high) / 2;
        if (trait_runs[middle].first <= c)
            low = middle;
        else
            high = middle;
    }
    return trait_runs[low].traits;
}

static bool is_syllable(int32_t c)
{
    return FIRST_SYLLABLE <= c && c <= LAST_SYLLABLE;
}

/* A cluster so far. */
typedef struct {
    int32_t last;
    unsigned traits;    /* of `last` */
    bool in_pictograph; /* it ends in a pictograph, and any characters that extend one */
    bool in_conjunct;   /* likewise, in a consonant */
    unsigned awaits;    /* PICTOGRAPH after such a joiner, and CONSONANT after such a linker */
} cluster;

static bool continues_syllable(const cluster *k, int32_t c, unsigned traits)
{
    if (k->traits & HANGUL_L)
        return traits & (HANGUL_L | HANGUL_V) || is_syllable(c);
    if (k->traits & HANGUL_V ||
        (is_syllable(k->last) && (k->last - FIRST_SYLLABLE) % SYLLABLES_PER_VOWEL == 0))
        return traits & (HANGUL_V | HANGUL_T);
    return (k->traits & HANGUL_T || is_syllable(k->last)) && traits & HANGUL_T;
}

static bool joins(const cluster *k, int32_t c, unsigned traits)
{
    if ((k->traits | traits) & JOINS_NOTHING)
        return k->last == '\r' && c == '\n';
    return k->traits & JOINS_NEXT || traits & (JOINS_PREVIOUS | k->awaits) ||
           continues_syllable(k, c, traits);
}

static void take(cluster *k, int32_t c, unsigned traits)
{
    bool extends = traits & (LINKER | EXTENDS_CONJUNCT);
    bool linked = k->in_conjunct && extends && (traits & LINKER || k->awaits & CONSONANT);
    k->awaits = (linked ? CONSONANT : 0) | (k->in_pictograph && c == JOINER ? PICTOGRAPH : 0);
    k->in_pictograph = traits & PICTOGRAPH || (k->in_pictograph && traits & EXTENDS_PICTOGRAPH);
    k->in_conjunct = traits & CONSONANT || (k->in_conjunct && extends);
    k->last = c;
    k->traits = traits;
}

size_t grapheme_end(span text, size_t start)
{
    cluster k = {0};
    for (size_t at = start; at < text.n;) {
        size_t end = at;
        int32_t c = character_next(text, &at);
        unsigned traits = traits_of(c);
        if (end > start && !joins(&k, c, traits))
            return end;
        take(&k, c, traits);
    }
    return text.n;
}
