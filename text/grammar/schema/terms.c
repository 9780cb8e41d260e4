#include "text/grammar/schema/shape.h"

#include "base/json_read.h"

static term add_term(algebra *a, term_entry entry)
{
    list_push(a->b, &a->terms, entry);
    return (term)a->terms.n - 1;
}

bool algebra_begin(algebra *a, grammar_builder *b, const json_t *root, schema_meaning *meaning,
                   waivers *w)
{
    *a = (algebra){.b = b, .meaning = meaning, .document.b = b, .waivers = w};
    origin dialect = {root, "$schema"};
    attempt begun = algebra_attempt(a);
    int edition = w && waivers_extent(w, dialect) ? 4 : document_edition(b, root);
    algebra_settle(a, begun, dialect);
    a->document = document_open(b, root, edition);
    if (w && builder_failed(b) && !builder_exhausted(b)) {
        waivers_abandon(w, b->failure.message);
        builder_recover(b);
        return false;
    }
    if (w)
        waivers_apply(w, &a->document);
    shape all = shape_all(), none = shape_none();
    add_term(a, (term_entry){.shape = builder_copy(b, &all, sizeof all)});
    add_term(a, (term_entry){.shape = builder_copy(b, &none, sizeof none)});
    return !builder_failed(b);
}

void algebra_free(algebra *a)
{
    document_close(&a->document);
    intern_free(&a->intersections);
}

/* The one term of this kind for `key`. The list of terms tells this algebra from earlier ones. */
static term unique_term(algebra *a, uintptr_t key, term_entry entry)
{
    memo *m = MEMO(a->b, (uintptr_t)a->terms.at[TERM_ANY].shape, entry.kind, key);
    if (!m->known)
        *m = (memo){.number = add_term(a, entry), .known = true};
    return m->number;
}

/* Drafts up to 7 ignore whatever stands beside a `$ref`. */
static bool only_refers(const algebra *a, const json_t *schema)
{
    return json_object_get(schema, "$ref") &&
           (a->document.edition <= 7 || schema_constraints(schema) == 1);
}

static bool is_schema(const json_t *value)
{
    return json_is_object(value) || json_is_boolean(value);
}

static const char not_a_schema[] = "a schema must be an object, true or false";

/* What a chain of bare references ends in. */
static const json_t *referent(algebra *a, const json_t *schema)
{
    for (int hops = 0; only_refers(a, schema) && !builder_failed(a->b); hops++) {
        origin reference = {schema, "$ref"};
        if (algebra_waived(a, reference) == WAIVED_WHOLLY)
            return json_true();
        attempt begun = algebra_attempt(a);
        schema = document_follow(&a->document, schema);
        if (hops == SCHEMA_MAX_CHAIN)
            builder_fail(a->b, "it leads through more than %d references, or back to itself",
                         SCHEMA_MAX_CHAIN);
        if (!is_schema(schema))
            builder_fail(a->b, not_a_schema);
        if (!algebra_settle(a, begun, reference))
            return json_true();
    }
    return schema;
}

term term_of_schema(algebra *a, const json_t *schema)
{
    schema = referent(a, schema);
    if (!is_schema(schema) &&
        !algebra_waive_part(a, a->applying, "where it holds no schema, any value is allowed"))
        builder_fail(a->b, not_a_schema);
    if (json_is_false(schema) || builder_failed(a->b))
        return TERM_NONE;
    if (schema_constraints(schema) == 0 ||
        (algebra_is_loose(a, schema) && !waivers_suspect(a->waivers, schema)))
        return TERM_ANY;
    return unique_term(a, (uintptr_t)schema, (term_entry){.kind = OF_SCHEMA, .json = schema});
}

static term term_of_constant(algebra *a, const json_t *value)
{
    return unique_term(a, (uintptr_t)value, (term_entry){.kind = OF_CONSTANT, .json = value});
}

term term_not(algebra *a, term x)
{
    if (x == TERM_ANY || x == TERM_NONE)
        return x == TERM_ANY ? TERM_NONE : TERM_ANY;
    if (a->terms.at[x].kind == OF_COMPLEMENT)
        return a->terms.at[x].inside.at[0];
    word_span inside = {builder_copy(a->b, &x, sizeof x), 1};
    return unique_term(a, x, (term_entry){.kind = OF_COMPLEMENT, .inside = inside});
}

static bool is_complement_of(const algebra *a, term x, term y)
{
    return a->terms.at[x].kind == OF_COMPLEMENT && a->terms.at[x].inside.at[0] == y;
}

/* Adds the factors of `t` that the list lacks. False if one contradicts the list. */
static bool add_factors(algebra *a, word_list *list, term t)
{
    word_span factors = a->terms.at[t].kind == OF_ALL ? a->terms.at[t].inside : (word_span){&t, 1};
    builder_spend(a->b, factors.n * list->n / 4);
    for (size_t f = 0; f < factors.n; f++) {
        bool listed = false;
        for (size_t i = 0; i < list->n; i++) {
            if (is_complement_of(a, list->at[i], factors.at[f]) ||
                is_complement_of(a, factors.at[f], list->at[i]))
                return false;
            listed |= list->at[i] == factors.at[f];
        }
        if (!listed)
            list_push(a->b, list, factors.at[f]);
    }
    return true;
}

/* Factors keep their order, since it decides the order of an object's members. */
term term_and(algebra *a, term x, term y)
{
    if (x == y || x == TERM_NONE || y == TERM_ANY)
        return x;
    if (y == TERM_NONE || x == TERM_ANY)
        return y;
    word_list factors = {0};
    if (!add_factors(a, &factors, x) || !add_factors(a, &factors, y))
        return TERM_NONE;
    return unique_term(a, intern(&a->intersections, factors.at, factors.n),
                       (term_entry){.kind = OF_ALL, .inside = {factors.at, factors.n}});
}

const json_t *term_schema(const algebra *a, term t)
{
    while (a->terms.at[t].inside.n)
        t = a->terms.at[t].inside.at[0];
    return a->terms.at[t].kind == OF_SCHEMA ? a->terms.at[t].json : NULL;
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
