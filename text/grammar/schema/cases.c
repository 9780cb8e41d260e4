/* The complement of a single case. */
#include "text/grammar/schema/shape.h"

term case_item(const shape_case *c, size_t index)
{
    return index < c->prefix.n ? c->prefix.at[index] : c->rest;
}

/* Adds a case that constrains nothing yet. */
static shape_case *violation(algebra *a, case_list *list)
{
    shape_case *c = builder_copy(a->b, &any_case, sizeof any_case);
    list_push(a->b, list, c);
    return c;
}

static void violate_by_tally(algebra *a, case_list *list, tally t)
{
    shape_case *v = violation(a, list);
    list_push(a->b, &v->tallies, t);
}

static void violate_items(algebra *a, const shape_case *c, case_list *list)
{
    if (c->unique.schema && c->max > 1)
        algebra_refuse(a, c->unique,
                       "it cannot be enforced under \"not\", \"if\" or an overlapping \"oneOf\"");
    for (uint32_t i = 0; i < c->prefix.n && !builder_failed(a->b); i++) {
        if (c->prefix.at[i] == TERM_ANY)
            continue;
        shape_case *v = violation(a, list);
        v->min = i + 1;
        for (uint32_t j = 0; j <= i; j++)
            list_push(a->b, &v->prefix, j < i ? TERM_ANY : term_not(a, c->prefix.at[i]));
    }
    if (c->rest != TERM_ANY)
        violate_by_tally(
            a, list, (tally){(uint32_t)c->prefix.n, term_not(a, c->rest), 1, GRAMMAR_UNBOUNDED});
    for (size_t i = 0; i < c->tallies.n; i++) {
        tally t = c->tallies.at[i];
        if (t.min > 0)
            violate_by_tally(a, list, (tally){t.from, t.value, 0, t.min - 1});
        if (t.max != GRAMMAR_UNBOUNDED)
            violate_by_tally(a, list, (tally){t.from, t.value, t.max + 1, GRAMMAR_UNBOUNDED});
    }
}

/* Adds a case that meets the required members before `end`. Were the cases left to overlap, each
 * would be split again by every other branch of a union that one such member tells apart. */
static shape_case *violation_after(algebra *a, case_list *list, const shape_case *c, size_t end)
{
    shape_case *v = violation(a, list);
    for (size_t i = 0; i < end && builder_spend(a->b, 1); i++) {
        member m = c->members.at[i];
        if (m.required)
            list_push(a->b, &v->members, (member){m.name, m.value, true, false});
    }
    return v;
}

static void violate_members(algebra *a, const shape_case *c, case_list *list)
{
    for (size_t i = 0; i < c->members.n; i++) {
        member m = c->members.at[i];
        if (!m.required && m.value == TERM_ANY)
            continue;
        /* Absent or wrong, in one case, if it is required; else present and wrong. */
        shape_case *v = violation_after(a, list, c, m.required ? i : c->members.n);
        list_push(a->b, &v->members, (member){m.name, term_not(a, m.value), !m.required, false});
    }
    for (size_t i = 0; i < c->rules.n + c->witnesses.n; i++) {
        bool is_rule = i < c->rules.n;
        key_rule r = is_rule ? c->rules.at[i] : c->witnesses.at[i - c->rules.n];
        shape_case *v = violation(a, list);
        r.value = term_not(a, r.value);
        if (is_rule)
            list_push(a->b, &v->witnesses, r);
        else
            list_push(a->b, &v->rules, r);
    }
}

case_list case_violations(algebra *a, const shape_case *c)
{
    case_list list = {0};
    if (c->min > 0)
        violation(a, &list)->max = c->min - 1;
    if (c->max != GRAMMAR_UNBOUNDED)
        violation(a, &list)->min = c->max + 1;
    language other_text = language_not(a->b, c->text);
    if (other_text.maybe != &dfa_none)
        violation(a, &list)->text = other_text;
    violate_items(a, c, &list);
    violate_members(a, c, &list);
    return list;
}
