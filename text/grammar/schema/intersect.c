/* Intersections and differences of shapes, and with them the shape of a term. It is one recursion:
 * an intersection asks whether the terms inside it are empty, and so for their shapes. */
#include "text/grammar/schema/shape.h"

enum { DEEPEST_PEEK = 4 };

/* True only if it surely has no value. Peeking only saves cases: one that is empty but kept is
 * pruned from the grammar later. */
static bool term_is_empty(algebra *a, term t)
{
    if (a->terms.at[t].shape)
        return shape_is_empty(a->terms.at[t].shape);
    if (a->terms.at[t].kind < OF_ALL || a->peeks == DEEPEST_PEEK || algebra_halted(a))
        return false;
    a->peeks++;
    shape s = term_shape(a, t);
    a->peeks--;
    bool empty = !a->stalled && shape_is_empty(&s);
    a->stalled = false;
    return empty;
}

/* Each meet_* fills in its part of `c`, and returns false if that leaves nothing. Fields of other
 * kinds constrain nothing, so one routine serves strings, arrays and objects. */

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

/* The intersection, or NULL if it is surely empty. */
static const shape_case *case_and(algebra *a, const shape_case *x, const shape_case *y)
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

shape shape_and(algebra *a, shape x, shape y)
{
    shape s = {.constants = x.constants & y.constants,
               .numbers = language_and(a->b, x.numbers, y.numbers)};
    for (case_kind k = 0; k < CASE_KINDS; k++)
        for (size_t i = 0; i < x.cases[k].n; i++)
            for (size_t j = 0; j < y.cases[k].n && !algebra_halted(a); j++)
                case_list_add(a, &s.cases[k], k, case_and(a, x.cases[k].at[i], y.cases[k].at[j]));
    return s;
}

static case_list cases_minus(algebra *a, case_kind kind, case_list from, const shape_case *taken)
{
    case_list left = {0}, violations = {0};
    for (size_t i = 0; i < from.n && !algebra_halted(a); i++) {
        if (from.at[i] == taken)
            continue;
        if (!case_and(a, from.at[i], taken)) {
            case_list_add(a, &left, kind, from.at[i]);
            continue;
        }
        if (!violations.n)
            violations = case_violations(a, taken);
        for (size_t v = 0; v < violations.n && !algebra_halted(a); v++)
            case_list_add(a, &left, kind, case_and(a, from.at[i], violations.at[v]));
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

/* Complements go last, as differences, which split only the cases that they touch. */
static shape intersection_shape(algebra *a, word_span factors)
{
    shape s = shape_all();
    for (size_t i = 0; i < factors.n; i++)
        if (a->terms.at[factors.at[i]].kind != OF_COMPLEMENT)
            s = shape_and(a, s, term_shape(a, factors.at[i]));
    for (size_t i = 0; i < factors.n; i++)
        if (a->terms.at[factors.at[i]].kind == OF_COMPLEMENT)
            s = shape_minus(a, s, term_shape(a, term_not(a, factors.at[i])));
    return s;
}

static shape work_out(algebra *a, term t)
{
    term_entry entry = a->terms.at[t];
    if (entry.kind == OF_SCHEMA)
        return a->meaning(a, entry.json);
    if (entry.kind == OF_CONSTANT)
        return shape_of_constants(a, &entry.json, 1);
    return intersection_shape(a, entry.kind == OF_ALL ? entry.inside : (word_span){&t, 1});
}

shape term_shape(algebra *a, term t)
{
    if (a->terms.at[t].shape)
        return *a->terms.at[t].shape;
    if (a->terms.at[t].busy || a->depth == SCHEMA_MAX_CHAIN) {
        if (a->peeks)
            a->stalled = true;
        else if (a->terms.at[t].busy)
            builder_fail(a->b, "it applies a schema to the very value that the schema is checking");
        else
            builder_fail(a->b, "more than %d schemas apply through one another", SCHEMA_MAX_CHAIN);
    }
    if (algebra_halted(a))
        return shape_none();
    a->terms.at[t].busy = true;
    a->depth++;
    shape s = work_out(a, t);
    a->depth--;
    a->terms.at[t].busy = false;
    if (!algebra_halted(a))
        a->terms.at[t].shape = builder_copy(a->b, &s, sizeof s);
    return s;
}
