#include "text/grammar/schema/shape.h"

const shape_case any_case = {.max = GRAMMAR_UNBOUNDED, .text = {&dfa_all, &dfa_all}};

shape shape_all(void)
{
    static const shape_case *const only[] = {&any_case};
    case_list all = {(const shape_case **)only, 1, 1};
    return (shape){HAS_ALL_CONSTANTS, language_all, {all, all, all}};
}

shape shape_none(void)
{
    return (shape){.numbers = language_none};
}

bool shape_is_empty(const shape *s)
{
    return !s->constants && s->numbers.maybe == &dfa_none && !s->cases[STRINGS].n &&
           !s->cases[ARRAYS].n && !s->cases[OBJECTS].n;
}

void case_list_add(algebra *a, case_list *list, case_kind kind, const shape_case *c)
{
    if (!c || !builder_spend(a->b, 1 + list->n / 8))
        return;
    if (c == &any_case)
        list->n = 0;
    for (size_t i = 0; i < list->n; i++) {
        const shape_case *old = list->at[i];
        if (old == c || old == &any_case)
            return;
        if (kind == STRINGS && old->min == c->min && old->max == c->max) {
            shape_case *merged = builder_copy(a->b, c, sizeof *c);
            merged->text = language_or(a->b, old->text, c->text);
            list->at[i] = merged;
            return;
        }
    }
    if (list->n == SCHEMA_MAX_CASES)
        builder_fail(a->b, "it makes more than the limit of %d alternatives for one value",
                     SCHEMA_MAX_CASES);
    list_push(a->b, list, c);
}

void shape_add_case(algebra *a, shape *s, case_kind kind, shape_case c)
{
    if (c.min <= c.max && c.text.maybe != &dfa_none)
        case_list_add(a, &s->cases[kind], kind, builder_copy(a->b, &c, sizeof c));
}

shape shape_where(algebra *a, case_kind kind, shape_case c)
{
    shape s = shape_all();
    s.cases[kind] = (case_list){0};
    shape_add_case(a, &s, kind, c);
    return s;
}

shape shape_or(algebra *a, shape x, shape y)
{
    shape s = {.constants = x.constants | y.constants,
               .numbers = language_or(a->b, x.numbers, y.numbers)};
    for (case_kind k = 0; k < CASE_KINDS; k++) {
        for (size_t i = 0; i < x.cases[k].n; i++)
            list_push(a->b, &s.cases[k], x.cases[k].at[i]);
        for (size_t i = 0; i < y.cases[k].n; i++)
            case_list_add(a, &s.cases[k], k, y.cases[k].at[i]);
    }
    return s;
}
