/* The keywords of arrays and objects. */
#include "base/json_read.h"
#include "text/grammar/regex.h"
#include "text/grammar/schema/keywords.h"

/* Arrays. */

shape on_prefix(const use *u, shape s)
{
    shape_case c = any_case;
    for (size_t i = 0; i < json_array_size(u->value); i++)
        list_push(u->b, &c.prefix, term_of_schema(u->a, json_array_get(u->value, i)));
    return use_narrow(u, s, ARRAYS, c);
}

static shape narrow_items_from(const use *u, shape s, size_t first)
{
    shape_case c = any_case;
    while (c.prefix.n < first)
        list_push(u->b, &c.prefix, TERM_ANY);
    c.rest = term_of_schema(u->a, u->value);
    if (c.rest == TERM_NONE) {
        c.rest = TERM_ANY;
        c.max = (uint32_t)first;
    }
    return use_narrow(u, s, ARRAYS, c);
}

shape on_items(const use *u, shape s)
{
    if (json_is_array(u->value))
        return on_prefix(u, s);
    /* Before `prefixItems` existed, `items` covered every item. */
    bool has_prefix = u->a->document.draft == 2020;
    return narrow_items_from(u, s, has_prefix ? json_array_size(use_sibling(u, "prefixItems")) : 0);
}

shape on_additional_items(const use *u, shape s)
{
    const json_t *items = use_sibling(u, "items");
    return json_is_array(items) ? narrow_items_from(u, s, json_array_size(items)) : s;
}

shape on_contains(const use *u, shape s)
{
    const json_t *min = use_sibling(u, "minContains"), *max = use_sibling(u, "maxContains");
    shape_case c = any_case;
    if (max && use_cannot_negate(u, u->value, "maxContains"))
        max = NULL;
    list_push(u->b, &c.tallies,
              (tally){0, term_of_schema(u->a, u->value), min ? use_count(u, min) : 1,
                      max ? use_count(u, max) : GRAMMAR_UNBOUNDED});
    return use_narrow(u, s, ARRAYS, c);
}

shape on_unique(const use *u, shape s)
{
    shape_case c = any_case;
    c.unique = (origin){u->schema, u->name};
    return json_is_true(u->value) ? use_narrow(u, s, ARRAYS, c) : s;
}

/* Objects. */

shape on_properties(const use *u, shape s)
{
    shape_case c = any_case;
    span name;
    json_t *schema;
    json_object_keylen_foreach ((json_t *)u->value, name.at, name.n, schema)
        list_push(u->b, &c.members, (member){name, term_of_schema(u->a, schema), false, true});
    return use_narrow(u, s, OBJECTS, c);
}

shape use_names(const use *u, const json_t *names)
{
    shape_case c = any_case;
    json_t *seen = json_object();
    for (size_t i = 0; i < json_array_size(names); i++) {
        span name = json_span(json_array_get(names, i));
        if (!json_is_string(json_array_get(names, i)))
            use_refuse(u, "it must list names, as strings");
        else if (!json_object_getn(seen, name.at, name.n))
            list_push(u->b, &c.members, (member){name, TERM_ANY, true, false});
        json_object_setn_new(seen, name.at, name.n, json_null());
    }
    json_decref(seen);
    return shape_where(u->a, OBJECTS, c);
}

shape on_required(const use *u, shape s)
{
    return shape_and(u->a, s, use_names(u, u->value));
}

static shape narrow_keys(const use *u, shape s, const dfa *keys, term value)
{
    if (keys == &dfa_none || value == TERM_ANY)
        return s;
    shape_case c = any_case;
    list_push(u->b, &c.rules, (key_rule){keys, value});
    return use_narrow(u, s, OBJECTS, c);
}

shape on_pattern_properties(const use *u, shape s)
{
    span pattern;
    json_t *schema;
    json_object_keylen_foreach ((json_t *)u->value, pattern.at, pattern.n, schema)
        s = narrow_keys(u, s, regex_anywhere(u->b, use_pattern(u, pattern)),
                        term_of_schema(u->a, schema));
    return s;
}

/* The keys that `properties` and `patternProperties` speak of. */
static const dfa *named_keys(const use *u, const json_t *schema)
{
    span_list names = {0};
    span key;
    json_t *unused;
    json_object_keylen_foreach (json_object_get(schema, "properties"), key.at, key.n, unused)
        list_push(u->b, &names, key);
    const dfa *keys = dfa_of_texts(u->b, &names);
    json_object_keylen_foreach (json_object_get(schema, "patternProperties"), key.at, key.n, unused)
        keys = dfa_or(u->b, keys, regex_anywhere(u->b, use_pattern(u, key)));
    return keys;
}

shape on_additional_properties(const use *u, shape s)
{
    term value = term_of_schema(u->a, u->value);
    if (value == TERM_ANY || !s.cases[OBJECTS].n)
        return s;
    return narrow_keys(u, s, dfa_minus(u->b, &dfa_all, named_keys(u, u->schema)), value);
}

shape on_property_names(const use *u, shape s)
{
    case_list names = use_subschema(u, u->value).cases[STRINGS];
    const dfa *others = &dfa_all;
    for (size_t i = 0; i < names.n; i++) {
        const shape_case *c = names.at[i];
        if (c->text.sure != c->text.maybe)
            return use_refuse(u, "this format cannot be enforced on names");
        others = dfa_minus(u->b, others,
                           dfa_and(u->b, c->text.sure, dfa_of_lengths(u->b, c->min, c->max)));
    }
    return narrow_keys(u, s, others, TERM_NONE);
}

/* unevaluated*: supported where what is evaluated does not depend on the value. */

typedef struct {
    const dfa *keys;
    size_t items; /* SIZE_MAX for all */
} evaluated;

static void add_evaluated(const use *u, const json_t *schema, evaluated *e, int depth)
{
    static const char *const varying[] = {"anyOf",       "oneOf",        "if",
                                          "contains",    "dependencies", "dependentSchemas",
                                          "$dynamicRef", "$recursiveRef"};
    for (size_t i = 0; i < COUNT_OF(varying); i++)
        if (json_object_get(schema, varying[i]))
            builder_fail(u->b, "it cannot be enforced together with \"%s\"", varying[i]);
    if (depth > SCHEMA_MAX_CHAIN)
        use_refuse(u, "the schemas beside it refer to themselves");
    if (!builder_spend(u->b, 32))
        return;
    const json_t *items = json_object_get(schema, "items"), *all = json_object_get(schema, "allOf");
    e->keys = dfa_or(u->b, e->keys, named_keys(u, schema));
    if (json_object_get(schema, "additionalProperties") ||
        (depth && json_object_get(schema, "unevaluatedProperties")))
        e->keys = &dfa_all;
    e->items = MAX(e->items, json_array_size(json_object_get(schema, "prefixItems")));
    e->items = MAX(e->items, json_array_size(items));
    if ((items && (!json_is_array(items) || json_object_get(schema, "additionalItems"))) ||
        (depth && json_object_get(schema, "unevaluatedItems")))
        e->items = SIZE_MAX;
    for (size_t i = 0; i < json_array_size(all); i++)
        add_evaluated(u, json_array_get(all, i), e, depth + 1);
    if (json_object_get(schema, "$ref"))
        add_evaluated(u, document_follow(&u->a->document, schema), e, depth + 1);
}

shape on_unevaluated(const use *u, shape s)
{
    term value = term_of_schema(u->a, u->value);
    if (value == TERM_ANY)
        return s;
    evaluated e = {&dfa_none, 0};
    add_evaluated(u, u->schema, &e, 0);
    if (u->detail == OBJECTS)
        return narrow_keys(u, s, dfa_minus(u->b, &dfa_all, e.keys), value);
    return e.items == SIZE_MAX ? s : narrow_items_from(u, s, e.items);
}
