/* Intersection and complement of single cases. Fields of other kinds constrain nothing, so one
 * routine serves strings, arrays and objects. */
#include "text/grammar/schema/shape.h"

term case_item(const shape_case *c, size_t index)
{
    return index < c->prefix.n ? c->prefix.at[index] : c->rest;
}

/* Each meet_* fills in its part of `c`, and returns false if that leaves nothing. */

static bool meet_items(algebra *a, shape_case *c, const shape_case *x, const shape_case *y)
{
    for (size_t i = 0; i < MAX(x->prefix.n, y->prefix.n); i++)
        list_push(a->b, &c->prefix, term_and(a, case_item(x, i), case_item(y, i)));
    c->rest = term_and(a, x->rest, y->rest);
    c->unique = x->unique.schema ? x->unique : y->unique;
    for (size_t i = 0; i < x->tallies.n + y->tallies.n; i++)
        list_push(a->b, &c->tallies,
                  i < x->tallies.n ? x->tallies.at[i] : y->tallies.at[i - x->tallies.n]);

    for (size_t i = 0; i <= c->prefix.n && i < c->min; i++)
        if (term_is_empty(a, case_item(c, i)))
            return false;
    for (size_t i = 0; i < c->tallies.n; i++) {
        tally t = c->tallies.at[i];
        if (t.min > 0 && t.from >= c->prefix.n && term_is_empty(a, term_and(a, c->rest, t.value)))
            return false;
    }
    return true;
}

static const member *find_member(algebra *a, const shape_case *c, span name)
{
    builder_spend(a->b, 1 + c->members.n / 8);
    for (size_t i = 0; i < c->members.n; i++)
        if (c->members.at[i].name.n == name.n && span_equal(c->members.at[i].name, name))
            return &c->members.at[i];
    return NULL;
}

/* What `c` asks of a member that it does not name. */
static term ruled_value(algebra *a, const shape_case *c, span name)
{
    term value = TERM_ANY;
    for (size_t i = 0; i < c->rules.n && builder_spend(a->b, 1 + name.n / 2); i++)
        if (dfa_matches(c->rules.at[i].keys, name))
            value = term_and(a, value, c->rules.at[i].value);
    return value;
}

/* Adds the members of one side that are `declared` or not, unless they are placed elsewhere: a
 * member stands where it is first declared, or else where it is first mentioned. */
static void add_members(algebra *a, shape_case *c, const shape_case *const sides[2], int side,
                        bool declared)
{
    for (size_t i = 0; i < sides[side]->members.n && !builder_failed(a->b); i++) {
        member m = sides[side]->members.at[i];
        if (m.declared != declared)
            continue;
        const member *twin = find_member(a, sides[!side], m.name);
        if (twin && (twin->declared == declared ? side == 1 : twin->declared))
            continue;
        term other = twin ? twin->value : ruled_value(a, sides[!side], m.name);
        m.value = side == 0 ? term_and(a, m.value, other) : term_and(a, other, m.value);
        m.required |= twin && twin->required;
        list_push(a->b, &c->members, m);
    }
}

static bool can_be_witnessed(algebra *a, const shape_case *c, key_rule witness)
{
    for (size_t i = 0; i < c->rules.n; i++)
        if (term_and(a, c->rules.at[i].value, witness.value) == TERM_NONE)
            witness.keys = dfa_minus(a->b, witness.keys, c->rules.at[i].keys);
    return witness.keys != &dfa_none;
}

static bool meet_members(algebra *a, shape_case *c, const shape_case *x, const shape_case *y)
{
    const shape_case *const sides[] = {x, y};
    for (int pass = 0; pass < 4; pass++)
        add_members(a, c, sides, pass % 2, pass < 2);
    for (int side = 0; side < 2; side++) {
        for (size_t i = 0; i < sides[side]->rules.n; i++)
            list_push(a->b, &c->rules, sides[side]->rules.at[i]);
        for (size_t i = 0; i < sides[side]->witnesses.n; i++)
            list_push(a->b, &c->witnesses, sides[side]->witnesses.at[i]);
    }
    c->counted = x->min >= y->min ? x->counted : y->counted;

    size_t required = 0;
    for (size_t i = 0; i < c->members.n; i++) {
        required += c->members.at[i].required;
        if (c->members.at[i].required && term_is_empty(a, c->members.at[i].value))
            return false;
    }
    for (size_t i = 0; i < c->witnesses.n; i++)
        if (!can_be_witnessed(a, c, c->witnesses.at[i]))
            return false;
    return required <= c->max;
}

const shape_case *case_and(algebra *a, const shape_case *x, const shape_case *y)
{
    if (x == y || x == &any_case || y == &any_case)
        return x == &any_case ? y : x;
    builder_spend(a->b, 1);
    shape_case c = {.min = MAX(x->min, y->min),
                    .max = MIN(x->max, y->max),
                    .text = language_and(a->b, x->text, y->text)};
    if (c.min > c.max || c.text.maybe == &dfa_none || !meet_items(a, &c, x, y) ||
        !meet_members(a, &c, x, y))
        return NULL;
    return builder_copy(a->b, &c, sizeof c);
}

/* Violations. */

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
