#include "text/grammar/schema/meaning.h"

#include <math.h>

#include "base/hash.h"
#include "base/json_read.h"
#include "text/grammar/parts.h"
#include "text/grammar/regex.h"

/* One keyword of one subschema. */
typedef struct {
    algebra *a;
    grammar_builder *b;
    const json_t *schema, *value;
    const char *name;
    int detail; /* from keywords.inc */
} use;

/* Narrows `s`, which is what the keywords before it have left. */
typedef shape keyword_fn(const use *u, shape s);

/* Types go first, since they spare the rest work. Differences go last, when there is least to
 * split. Within a stage keywords apply as written, which gives members their order. */
typedef enum { FIRST, MIDDLE, LAST, STAGES } stage;

enum { UPPER = 1, EXCLUSIVE = 2 };

typedef struct {
    const char *name;
    keyword_fn *meaning;
    stage stage;
    char takes; /* a list '[', an object '{', a string '"', a flag '?', or 0 to check it itself */
    int detail; /* a case_kind, or for a bound UPPER and EXCLUSIVE */
} keyword_row;

/* Fails the builder; the caller's caller names the keyword. */
static shape use_refuse(const use *u, const char *why)
{
    builder_fail(u->b, "%s", why);
    return shape_none();
}

/* Whether `schema` cannot be negated, for what is waived in it. Then the keyword `name`, which
 * needs that, is listed as waived. */
static bool use_cannot_negate(const use *u, const json_t *schema, const char *name)
{
    return algebra_is_loose(u->a, schema) &&
           algebra_waive_part(u->a, (origin){u->schema, name},
                              "it rules values out by a schema that is not wholly enforced");
}

/* `s`, with its values of `kind` kept to those in `c`. */
static shape use_narrow(const use *u, shape s, case_kind kind, shape_case c)
{
    return shape_and(u->a, s, shape_where(u->a, kind, c));
}

static shape use_subschema(const use *u, const json_t *schema)
{
    return term_shape(u->a, term_of_schema(u->a, schema));
}

static const json_t *use_sibling(const use *u, const char *name)
{
    return json_object_get(u->schema, name);
}

static uint32_t use_count(const use *u, const json_t *value)
{
    double count = json_nearest_double(value);
    if (json_is_any_number(value) && count >= 0 && count == floor(count))
        return (uint32_t)MIN(count, FORM_MAX_LIMIT); /* no output is longer */
    use_refuse(u, "a count must be a whole number, 0 or more");
    return 0;
}

/* Schemas repeat their patterns, and equal automata make equal rules. */
static grammar_part use_pattern(const use *u, span pattern)
{
    digest d = sha256(pattern);
    uint64_t key[4];
    memcpy(key, d.bytes, sizeof key);
    memo *m = MEMO(u->b, key[0], key[1], key[2], key[3]);
    if (!m->known)
        *m = (memo){.number = regex_parse(u->b, pattern), .known = true};
    builder_spend(u->b, 32 + pattern.n / 16);
    return m->number;
}

/* Any type. */

static shape type_shape(const use *u, span name)
{
    static const char *const kinds[] = {
        [STRINGS] = "string", [ARRAYS] = "array", [OBJECTS] = "object"};
    shape s = shape_none();
    for (case_kind k = 0; k < CASE_KINDS; k++)
        if (span_is(name, kinds[k]))
            s.cases[k] = shape_all().cases[k];
    if (span_is(name, "null") || span_is(name, "boolean"))
        s.constants = span_is(name, "null") ? HAS_NULL : HAS_TRUE | HAS_FALSE;
    if (span_is(name, "number") || span_is(name, "integer"))
        s.numbers = span_is(name, "number") ? language_all : numbers_whole(u->b);
    if (shape_is_empty(&s))
        return use_refuse(u, "a type is null, boolean, integer, number, string, array or object");
    return s;
}

static shape on_type(const use *u, shape s)
{
    shape types = json_is_array(u->value) ? shape_none() : type_shape(u, json_span(u->value));
    for (size_t i = 0; i < json_array_size(u->value); i++)
        types = shape_or(u->a, types, type_shape(u, json_span(json_array_get(u->value, i))));
    return shape_and(u->a, s, types);
}

static shape on_const(const use *u, shape s)
{
    return shape_and(u->a, s, shape_of_constants(u->a, &u->value, 1));
}

static shape on_enum(const use *u, shape s)
{
    size_t n = json_array_size(u->value);
    const json_t **values = builder_alloc(u->b, n * sizeof *values);
    for (size_t i = 0; i < n; i++)
        values[i] = json_array_get(u->value, i);
    return shape_and(u->a, s, shape_of_constants(u->a, values, n));
}

static shape on_least(const use *u, shape s)
{
    shape_case c = any_case;
    c.min = use_count(u, u->value);
    c.counted = (origin){u->schema, u->name};
    return use_narrow(u, s, u->detail, c);
}

static shape on_most(const use *u, shape s)
{
    shape_case c = any_case;
    c.max = use_count(u, u->value);
    return c.max == FORM_MAX_LIMIT ? s : use_narrow(u, s, u->detail, c);
}

/* Numbers. Draft 4 spells an exclusive bound as a flag beside the bound. */

static shape on_bound(const use *u, shape s)
{
    bound_kind kind = {u->detail & UPPER, u->detail & EXCLUSIVE};
    if (kind.exclusive && json_is_boolean(u->value))
        return s;
    if (!json_is_any_number(u->value))
        return use_refuse(u, "it must be a number");
    kind.exclusive |=
        json_is_true(use_sibling(u, kind.upper ? "exclusiveMaximum" : "exclusiveMinimum"));
    s.numbers = language_and(u->b, s.numbers, numbers_bounded(u->b, u->value, kind));
    return s;
}

static shape on_multiple(const use *u, shape s)
{
    s.numbers = language_and(u->b, s.numbers, numbers_multiple_of(u->b, u->value));
    return s;
}

/* Strings. */

/* The repetition in ^[...]{m,n}$, or NULL. Its counts are better kept as lengths than as states. */
static const part *anchored_run(const grammar_builder *b, grammar_part expression)
{
    const part *const *parts = b->parts.at, *p = parts[expression];
    if (p->kind != PART_SEQUENCE || p->n != 3 || parts[p->inside[0]]->kind != PART_AT_START ||
        parts[p->inside[2]]->kind != PART_AT_END)
        return NULL;
    p = parts[p->inside[1]];
    return p->kind == PART_REPEAT && parts[p->label]->kind == PART_SET ? p : NULL;
}

static shape on_pattern(const use *u, shape s)
{
    if (!s.cases[STRINGS].n)
        return s;
    shape_case c = any_case;
    grammar_part expression = use_pattern(u, json_span(u->value));
    const part *run = anchored_run(u->b, expression);
    if (run) {
        c.min = run->min;
        c.max = run->max;
        c.counted = (origin){u->schema, u->name};
        expression = grammar_repeat(u->b, run->label, 0, GRAMMAR_UNBOUNDED);
    }
    c.text = language_exact(run ? regex_whole(u->b, expression) : regex_anywhere(u->b, expression));
    return use_narrow(u, s, STRINGS, c);
}

static shape on_format(const use *u, shape s)
{
    shape_case c = any_case;
    if (!s.cases[STRINGS].n || !format_language(u->b, json_span(u->value), &c.text, &c.max))
        return s;
    return use_narrow(u, s, STRINGS, c);
}

/* Arrays. */

static shape on_prefix(const use *u, shape s)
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

static shape on_items(const use *u, shape s)
{
    if (json_is_array(u->value))
        return on_prefix(u, s);
    /* Before `prefixItems` existed, `items` covered every item. */
    bool has_prefix = u->a->document.edition == 2020;
    return narrow_items_from(u, s, has_prefix ? json_array_size(use_sibling(u, "prefixItems")) : 0);
}

static shape on_additional_items(const use *u, shape s)
{
    const json_t *items = use_sibling(u, "items");
    return json_is_array(items) ? narrow_items_from(u, s, json_array_size(items)) : s;
}

static shape on_contains(const use *u, shape s)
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

static shape on_unique(const use *u, shape s)
{
    shape_case c = any_case;
    c.unique = (origin){u->schema, u->name};
    return json_is_true(u->value) ? use_narrow(u, s, ARRAYS, c) : s;
}

/* Objects. */

static shape on_properties(const use *u, shape s)
{
    shape_case c = any_case;
    span name;
    json_t *schema;
    json_object_keylen_foreach ((json_t *)u->value, name.at, name.n, schema)
        list_push(u->b, &c.members, (member){name, term_of_schema(u->a, schema), false, true});
    return use_narrow(u, s, OBJECTS, c);
}

/* Every value but the objects that lack one of these names. */
static shape use_names(const use *u, const json_t *names)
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

static shape on_required(const use *u, shape s)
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

static shape on_pattern_properties(const use *u, shape s)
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

static shape on_additional_properties(const use *u, shape s)
{
    term value = term_of_schema(u->a, u->value);
    if (value == TERM_ANY || !s.cases[OBJECTS].n)
        return s;
    return narrow_keys(u, s, dfa_minus(u->b, &dfa_all, named_keys(u, u->schema)), value);
}

static shape on_property_names(const use *u, shape s)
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

static shape on_unevaluated(const use *u, shape s)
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

/* Schemas that apply to the same value. */

static shape on_ref(const use *u, shape s)
{
    return shape_and(u->a, s, use_subschema(u, document_follow(&u->a->document, u->schema)));
}

static shape on_all_of(const use *u, shape s)
{
    for (size_t i = 0; i < json_array_size(u->value); i++)
        s = shape_and(u->a, s, use_subschema(u, json_array_get(u->value, i)));
    return s;
}

static shape on_any_of(const use *u, shape s)
{
    shape any = shape_none();
    for (size_t i = 0; i < json_array_size(u->value) && !algebra_halted(u->a); i++)
        any = shape_or(u->a, any, use_subschema(u, json_array_get(u->value, i)));
    return shape_and(u->a, s, any);
}

/* A loose branch cannot be taken away. That loses nothing where the branches differ anyway. */
static shape without_branch(const use *u, shape s, shape branch, const json_t *schema)
{
    if (!algebra_is_loose(u->a, schema))
        return shape_minus(u->a, s, branch);
    if (algebra_waived(u->a, (origin){u->schema, u->name}) == NOT_WAIVED) {
        shape both = shape_and(u->a, s, branch);
        if (!shape_is_empty(&both))
            use_cannot_negate(u, schema, u->name);
    }
    return s;
}

static shape on_one_of(const use *u, shape s)
{
    if (algebra_waived(u->a, (origin){u->schema, u->name}) == WAIVED_TO_ANY_OF)
        return on_any_of(u, s);
    size_t n = json_array_size(u->value);
    shape *branches = builder_alloc(u->b, n * sizeof *branches), one = shape_none();
    for (size_t i = 0; i < n; i++)
        branches[i] = use_subschema(u, json_array_get(u->value, i));
    for (size_t i = 0; i < n && !algebra_halted(u->a); i++) {
        shape only = shape_and(u->a, s, branches[i]);
        for (size_t j = 0; j < n && builder_spend(u->b, 4); j++)
            if (j != i)
                only = without_branch(u, only, branches[j], json_array_get(u->value, j));
        one = shape_or(u->a, one, only);
    }
    return one;
}

static shape on_not(const use *u, shape s)
{
    if (use_cannot_negate(u, u->value, u->name))
        return s;
    return shape_minus(u->a, s, use_subschema(u, u->value));
}

static shape conditional(const use *u, shape s, shape condition, shape then, shape otherwise)
{
    shape met = shape_and(u->a, shape_and(u->a, s, condition), then);
    return shape_or(u->a, met, shape_minus(u->a, shape_and(u->a, s, otherwise), condition));
}

static shape on_if(const use *u, shape s)
{
    const json_t *then = use_sibling(u, "then"), *otherwise = use_sibling(u, "else");
    if (!then && !otherwise)
        return s;
    shape condition = use_subschema(u, u->value);
    shape if_met = use_subschema(u, then ? then : json_true());
    shape if_not = use_subschema(u, otherwise ? otherwise : json_true());
    if (use_cannot_negate(u, u->value, u->name))
        return shape_and(u->a, s, shape_or(u->a, shape_and(u->a, condition, if_met), if_not));
    return conditional(u, s, condition, if_met, if_not);
}

static shape on_dependencies(const use *u, shape s)
{
    span name;
    json_t *needs;
    json_object_keylen_foreach ((json_t *)u->value, name.at, name.n, needs) {
        shape present = shape_none();
        shape_case c = any_case;
        list_push(u->b, &c.members, (member){name, TERM_ANY, true, false});
        shape_add_case(u->a, &present, OBJECTS, c);
        shape then = json_is_array(needs) ? use_names(u, needs) : use_subschema(u, needs);
        s = conditional(u, s, present, then, shape_all());
    }
    return s;
}

static shape on_unsupported(const use *u, shape s)
{
    (void)s;
    return use_refuse(u, "it is not supported");
}

static const keyword_row keywords[] = {
#define KEYWORD(...) {__VA_ARGS__},
#include "text/grammar/schema/keywords.inc"
};

static shape apply(const use *u, const keyword_row *k, shape s)
{
    if (k->takes == '[' && !json_is_array(u->value))
        return use_refuse(u, "it must be a list");
    if (k->takes == '{' && !json_is_object(u->value))
        return use_refuse(u, "it must be an object");
    if (k->takes == '"' && !json_is_string(u->value))
        return use_refuse(u, "it must be a string");
    if (k->takes == '?' && !json_is_boolean(u->value))
        return use_refuse(u, "it must be true or false");
    return k->meaning(u, s);
}

/* `s` as it was, if the keyword is waived. */
static shape narrowed(algebra *a, const json_t *schema, const json_t *value, const keyword_row *k,
                      shape s)
{
    origin self = {schema, k->name}, outer = a->applying;
    if (algebra_waived(a, self) == WAIVED_WHOLLY)
        return s;
    attempt begun = algebra_attempt(a);
    a->applying = self;
    shape result = apply(&(use){a, a->b, schema, value, k->name, k->detail}, k, s);
    a->applying = outer;
    if (!algebra_settle(a, begun, self))
        return s;
    algebra_note_result(a, self, &result);
    return result;
}

shape schema_shape(algebra *a, const json_t *schema)
{
    shape s = shape_all();
    for (stage now = FIRST; now < STAGES; now++) {
        const char *name;
        json_t *value;
        json_object_foreach ((json_t *)schema, name, value) {
            int k = keyword_number(name);
            if (builder_spend(a->b, 2) && !a->stalled && k >= 0 && keywords[k].stage == now)
                s = narrowed(a, schema, value, &keywords[k], s);
        }
    }
    return s;
}
