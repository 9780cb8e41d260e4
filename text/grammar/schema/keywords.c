/* What each keyword of JSON Schema means, as a shape. */
#include <math.h>

#include "base/hash.h"
#include "base/json_read.h"
#include "text/grammar/parts.h"
#include "text/grammar/regex.h"
#include "text/grammar/schema/keywords.h"

shape use_refuse(const use *u, const char *why)
{
    builder_fail(u->b, "%s", why);
    return shape_none();
}

bool use_cannot_negate(const use *u, const json_t *schema, const char *name)
{
    return algebra_is_loose(u->a, schema) &&
           algebra_waive_part(u->a, (origin){u->schema, name},
                              "it rules values out by a schema that is not wholly enforced");
}

shape use_narrow(const use *u, shape s, case_kind kind, shape_case c)
{
    return shape_and(u->a, s, shape_where(u->a, kind, c));
}

shape use_subschema(const use *u, const json_t *schema)
{
    return term_shape(u->a, term_of_schema(u->a, schema));
}

const json_t *use_sibling(const use *u, const char *name)
{
    return json_object_get(u->schema, name);
}

uint32_t use_count(const use *u, const json_t *value)
{
    double count = json_nearest_double(value);
    if (json_is_any_number(value) && count >= 0 && count == floor(count))
        return (uint32_t)MIN(count, FORM_MAX_LIMIT); /* no output is longer */
    use_refuse(u, "a count must be a whole number, 0 or more");
    return 0;
}

/* Schemas repeat their patterns, and equal automata make equal rules. */
grammar_part use_pattern(const use *u, span pattern)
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

enum { UPPER = 1, EXCLUSIVE = 2 };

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

/* Types go first, since they spare the rest work. Differences go last, when there is least to
 * split. Within a stage keywords apply as written, which gives members their order. */
typedef enum { FIRST, MIDDLE, LAST, STAGES } stage;

typedef struct {
    const char *name;
    keyword_fn *apply;
    stage stage;
    char takes; /* a list '[', an object '{', a string '"', a flag '?', or 0 to check it itself */
    int detail;
} keyword;

/* By name, for bsearch. Every other key is an annotation, or is read beside one of these. */
static const keyword keywords[] = {
    {"$dynamicRef", on_unsupported, FIRST, 0, 0},
    {"$recursiveRef", on_unsupported, FIRST, 0, 0},
    {"$ref", on_ref, MIDDLE, '"', 0},
    {"additionalItems", on_additional_items, MIDDLE, 0, 0},
    {"additionalProperties", on_additional_properties, MIDDLE, 0, 0},
    {"allOf", on_all_of, MIDDLE, '[', 0},
    {"anyOf", on_any_of, MIDDLE, '[', 0},
    {"const", on_const, FIRST, 0, 0},
    {"contains", on_contains, MIDDLE, 0, 0},
    {"dependencies", on_dependencies, LAST, '{', 0},
    {"dependentRequired", on_dependencies, LAST, '{', 0},
    {"dependentSchemas", on_dependencies, LAST, '{', 0},
    {"disallow", on_unsupported, FIRST, 0, 0},
    {"divisibleBy", on_unsupported, FIRST, 0, 0},
    {"enum", on_enum, FIRST, '[', 0},
    {"exclusiveMaximum", on_bound, MIDDLE, 0, UPPER | EXCLUSIVE},
    {"exclusiveMinimum", on_bound, MIDDLE, 0, EXCLUSIVE},
    {"format", on_format, MIDDLE, '"', 0},
    {"if", on_if, LAST, 0, 0},
    {"items", on_items, MIDDLE, 0, 0},
    {"maxItems", on_most, MIDDLE, 0, ARRAYS},
    {"maxLength", on_most, MIDDLE, 0, STRINGS},
    {"maxProperties", on_most, MIDDLE, 0, OBJECTS},
    {"maximum", on_bound, MIDDLE, 0, UPPER},
    {"minItems", on_least, MIDDLE, 0, ARRAYS},
    {"minLength", on_least, MIDDLE, 0, STRINGS},
    {"minProperties", on_least, MIDDLE, 0, OBJECTS},
    {"minimum", on_bound, MIDDLE, 0, 0},
    {"multipleOf", on_multiple, MIDDLE, 0, 0},
    {"not", on_not, LAST, 0, 0},
    {"oneOf", on_one_of, LAST, '[', 0},
    {"pattern", on_pattern, MIDDLE, '"', 0},
    {"patternProperties", on_pattern_properties, MIDDLE, '{', 0},
    {"prefixItems", on_prefix, MIDDLE, '[', 0},
    {"properties", on_properties, MIDDLE, '{', 0},
    {"propertyNames", on_property_names, MIDDLE, 0, 0},
    {"required", on_required, MIDDLE, '[', 0},
    {"type", on_type, FIRST, 0, 0},
    {"unevaluatedItems", on_unevaluated, MIDDLE, 0, ARRAYS},
    {"unevaluatedProperties", on_unevaluated, MIDDLE, 0, OBJECTS},
    {"uniqueItems", on_unique, MIDDLE, '?', 0},
};

static int compare_names(const void *name, const void *entry)
{
    return strcmp(name, ((const keyword *)entry)->name);
}

static const keyword *find_keyword(const char *name)
{
    return bsearch(name, keywords, COUNT_OF(keywords), sizeof *keywords, compare_names);
}

bool schema_is_keyword(const char *name)
{
    return find_keyword(name) != NULL;
}

size_t schema_constraints(const json_t *schema)
{
    size_t n = 0;
    for (size_t i = 0; i < COUNT_OF(keywords); i++)
        n += json_object_get(schema, keywords[i].name) != NULL;
    return n;
}

static shape apply(const use *u, const keyword *k, shape s)
{
    if (k->takes == '[' && !json_is_array(u->value))
        return use_refuse(u, "it must be a list");
    if (k->takes == '{' && !json_is_object(u->value))
        return use_refuse(u, "it must be an object");
    if (k->takes == '"' && !json_is_string(u->value))
        return use_refuse(u, "it must be a string");
    if (k->takes == '?' && !json_is_boolean(u->value))
        return use_refuse(u, "it must be true or false");
    return k->apply(u, s);
}

/* `s` as it was, if the keyword is waived. */
static shape narrowed(algebra *a, const json_t *schema, const json_t *value, const keyword *k,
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
            const keyword *k = find_keyword(name);
            if (builder_spend(a->b, 2) && !a->stalled && k && k->stage == now)
                s = narrowed(a, schema, value, k, s);
        }
    }
    return s;
}
