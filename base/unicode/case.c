#include "base/unicode/case.h"

#include "base/mem.h"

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
