#include "text/grammar/schema/emit.h"

#include "text/grammar/parts.h"
#include "text/grammar/schema/meaning.h"

/* Whether all of a shape's values are in one case of `kind`. */
static bool is_one_case(shape s, case_kind kind)
{
    size_t n = s.cases[kind].n;
    s.cases[kind].n = 0;
    return n == 1 && shape_is_empty(&s);
}

/* Adds the terms that every value of `s` has a member or an item of. */
static void add_needed(algebra *a, shape s, intern_table *needed)
{
    const shape_case *c = is_one_case(s, OBJECTS) ? s.cases[OBJECTS].at[0] : NULL;
    for (size_t i = 0; c && i < c->members.n && builder_spend(a->b, 1); i++)
        if (c->members.at[i].required)
            INTERN(needed, c->members.at[i].value);
    c = is_one_case(s, ARRAYS) ? s.cases[ARRAYS].at[0] : NULL;
    for (size_t i = 0; c && i < c->min && i <= c->prefix.n && builder_spend(a->b, 1); i++)
        INTERN(needed, case_item(c, i));
}

/* Names a part that has no value although the whole needs one. Left to pruning, it would take the
 * whole away without a word of where. */
static void check_needed_parts(algebra *a, shape whole)
{
    intern_table needed = {0};
    add_needed(a, whole, &needed);
    for (uint32_t i = 0; i < intern_count(&needed) && !builder_failed(a->b); i++) {
        term t = intern_get(&needed, i).at[0];
        attempt begun = algebra_attempt(a);
        shape s = term_shape(a, t);
        if (shape_is_empty(&s))
            builder_fail(a->b, "it is required, and no value can satisfy it");
        algebra_settle(a, begun, (origin){term_schema(a, t), NULL});
        add_needed(a, s, &needed);
    }
    intern_free(&needed);
}

static void lay_schema(algebra *a, const json_t *schema, const object_notation *objects, rule root)
{
    grammar_builder *b = a->b;
    emitter e = {.a = a, .b = b, .quote = objects ? objects->quote : 0};
    attempt begun = algebra_attempt(a);
    shape s = term_shape(a, term_of_schema(a, schema));
    if (objects)
        s = (shape){.numbers = language_none, .cases[OBJECTS] = s.cases[OBJECTS]};
    if (shape_is_empty(&s))
        builder_fail(b, "no %s can satisfy it", objects ? "object" : "value");
    check_needed_parts(a, s);
    if (objects && objects->parameters)
        emit_parameters(&e, schema, s.cases[OBJECTS], objects->parameters, root);
    else
        emit_shape(&e, s, root);
    algebra_settle(a, begun, (origin){schema, NULL});
    for (size_t i = 0; i < e.todo.n && !builder_failed(b); i++) {
        term t = e.todo.at[i];
        begun = algebra_attempt(a);
        emit_shape(&e, term_shape(a, t), builder_rule_at(b, emit_value(&e, t)));
        algebra_settle(a, begun, (origin){term_schema(a, t), NULL});
    }
}

status emit_schema(grammar_builder *b, const json_t *schema, const object_notation *objects,
                   waivers *w, grammar_part *out, diag *err)
{
    TRY(builder_status(b, err));
    algebra a;
    bool begun = algebra_begin(&a, b, schema, schema_shape, w);
    rule root = builder_rule(b, FORM_UNLIMITED);
    if (begun)
        lay_schema(&a, schema, objects, root);
    algebra_free(&a);
    *out = part_new(b, PART_CALL, root.id);
    return builder_status(b, err);
}

status grammar_schema(grammar_builder *b, const json_t *schema, grammar_part *out, diag *err)
{
    return emit_schema(b, schema, NULL, NULL, out, err);
}

status grammar_object(grammar_builder *b, const json_t *schema, object_notation as,
                      grammar_part *out, diag *err)
{
    return emit_schema(b, schema, &as, NULL, out, err);
}
