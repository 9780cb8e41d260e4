#include "base/unicode/case.h"

#include "base/mem.h"
#include "base/unicode/characters.h"
#include "base/unicode/properties.h"

enum { CAPITAL_SIGMA = 0x3a3, FINAL_SIGMA = 0x3c2 };

/* Every `step`th character from `first` to `last` becomes itself plus `shift`, followed by those of
 * the other two that are not 0. */
typedef struct {
    int32_t first, last, step, shift, second, third;
} case_run;

#include "base/unicode/tables/case.inc"

static const struct {
    const case_run *runs; /* in order */
    size_t n;
} mappings[] = {
    [UNICODE_TO_LOWER] = {to_lower, COUNT_OF(to_lower)},
    [UNICODE_TO_UPPER] = {to_upper, COUNT_OF(to_upper)},
    [UNICODE_TO_TITLE] = {to_title, COUNT_OF(to_title)},
    [UNICODE_TO_STEP_LOWER] = {to_step_lower, COUNT_OF(to_step_lower)},
};

static int compare_with_run(const void *character, const void *item)
{
    int32_t c = *(const int32_t *)character;
    const case_run *run = item;
    return (c > run->last) - (c < run->first);
}

recased unicode_recase(int32_t c, unicode_case to)
{
    const case_run *run =
        bsearch(&c, mappings[to].runs, mappings[to].n, sizeof *run, compare_with_run);
    if (!run || (c - run->first) % run->step)
        return (recased){{c}, 1};
    return (recased){{c + run->shift, run->second, run->third},
                     run->third    ? 3
                     : run->second ? 2
                                   : 1};
}

bool unicode_is_cased(int32_t c)
{
    unicode_properties known = unicode_properties_of(c);
    return known.category == CATEGORY_LT || known.flags & (UNICODE_LOWERCASE | UNICODE_UPPERCASE);
}

static bool is_case_ignorable(int32_t c)
{
    return unicode_has(c, UNICODE_CASE_IGNORABLE);
}

/* Whether text[start, end) follows a cased letter, and comes before none. */
static bool ends_word(span text, size_t start, size_t end)
{
    int32_t before = '.', after = '.';
    while (start > 0 && is_case_ignorable(before))
        before = character_previous(text, &start);
    while (end < text.n && is_case_ignorable(after))
        after = character_next(text, &end);
    return unicode_is_cased(before) && !is_case_ignorable(before) &&
           (!unicode_is_cased(after) || is_case_ignorable(after));
}

recased unicode_lower_at(span text, size_t start)
{
    size_t end = start;
    int32_t c = character_next(text, &end);
    if (c == CAPITAL_SIGMA && ends_word(text, start, end))
        return (recased){{FINAL_SIGMA}, 1};
    return unicode_recase(c, UNICODE_TO_LOWER);
}
