#include "text/grammar/schema/shape.h"

#include "base/json_read.h"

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

/* Adds `c`, which may be NULL, to a union that is being built. */
static void add_case(algebra *a, case_list *list, case_kind kind, const shape_case *c)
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

static void add_cases(algebra *a, case_list *list, case_kind kind, case_list more)
{
    for (size_t i = 0; i < more.n; i++)
        add_case(a, list, kind, more.at[i]);
}

void shape_add_case(algebra *a, shape *s, case_kind kind, shape_case c)
{
    if (c.min <= c.max && c.text.maybe != &dfa_none)
        add_case(a, &s->cases[kind], kind, builder_copy(a->b, &c, sizeof c));
}

shape shape_where(algebra *a, case_kind kind, shape_case c)
{
    shape s = shape_all();
    s.cases[kind] = (case_list){0};
    shape_add_case(a, &s, kind, c);
    return s;
}

shape shape_and(algebra *a, shape x, shape y)
{
    shape s = {.constants = x.constants & y.constants,
               .numbers = language_and(a->b, x.numbers, y.numbers)};
    for (case_kind k = 0; k < CASE_KINDS; k++)
        for (size_t i = 0; i < x.cases[k].n; i++)
            for (size_t j = 0; j < y.cases[k].n && !algebra_halted(a); j++)
                add_case(a, &s.cases[k], k, case_and(a, x.cases[k].at[i], y.cases[k].at[j]));
    return s;
}

shape shape_or(algebra *a, shape x, shape y)
{
    shape s = {.constants = x.constants | y.constants,
               .numbers = language_or(a->b, x.numbers, y.numbers)};
    for (case_kind k = 0; k < CASE_KINDS; k++) {
        for (size_t i = 0; i < x.cases[k].n; i++)
            list_push(a->b, &s.cases[k], x.cases[k].at[i]);
        add_cases(a, &s.cases[k], k, y.cases[k]);
    }
    return s;
}

static case_list cases_minus(algebra *a, case_kind kind, case_list from, const shape_case *taken)
{
    case_list left = {0}, violations = {0};
    for (size_t i = 0; i < from.n && !algebra_halted(a); i++) {
        if (from.at[i] == taken)
            continue;
        if (!case_and(a, from.at[i], taken)) {
            add_case(a, &left, kind, from.at[i]);
            continue;
        }
        if (!violations.n)
            violations = case_violations(a, taken);
        for (size_t v = 0; v < violations.n && !algebra_halted(a); v++)
            add_case(a, &left, kind, case_and(a, from.at[i], violations.at[v]));
    }
    return left;
}

shape shape_minus(algebra *a, shape x, shape y)
{
    x.constants &= ~y.constants;
    x.numbers = numbers_minus(a->b, x.numbers, y.numbers);
    for (case_kind k = 0; k < CASE_KINDS; k++)
        for (size_t i = 0; i < y.cases[k].n && x.cases[k].n && !algebra_halted(a); i++)
            x.cases[k] = cases_minus(a, k, x.cases[k], y.cases[k].at[i]);
    return x;
}

static shape_case constant_array(algebra *a, const json_t *value)
{
    shape_case c = any_case;
    c.min = c.max = (uint32_t)json_array_size(value);
    for (size_t i = 0; i < c.min; i++)
        list_push(a->b, &c.prefix, term_of_constant(a, json_array_get(value, i)));
    return c;
}

static shape_case constant_object(algebra *a, const json_t *value)
{
    shape_case c = any_case;
    span name;
    json_t *inside;
    c.max = (uint32_t)json_object_size(value);
    json_object_keylen_foreach ((json_t *)value, name.at, name.n, inside)
        list_push(a->b, &c.members, (member){name, term_of_constant(a, inside), true, true});
    return c;
}

shape shape_of_constants(algebra *a, const json_t *const *values, size_t n)
{
    shape s = {.numbers = numbers_among(a->b, values, n)};
    span_list texts = {0};
    for (size_t i = 0; i < n; i++) {
        const json_t *value = values[i];
        if (json_is_string(value))
            list_push(a->b, &texts, json_span(value));
        else if (json_is_array(value))
            shape_add_case(a, &s, ARRAYS, constant_array(a, value));
        else if (json_is_object(value))
            shape_add_case(a, &s, OBJECTS, constant_object(a, value));
        else if (!json_is_any_number(value))
            s.constants |= json_is_null(value)   ? HAS_NULL
                           : json_is_true(value) ? HAS_TRUE
                                                 : HAS_FALSE;
    }
    shape_case strings = any_case;
    strings.text = language_exact(dfa_of_texts(a->b, &texts));
    shape_add_case(a, &s, STRINGS, strings);
    return s;
}
