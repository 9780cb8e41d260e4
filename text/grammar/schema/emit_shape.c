/* The rule for a shape's values, in the emitter's notation. */
#include "text/grammar/parts.h"
#include "text/grammar/schema/emit.h"

static uint32_t container_rule(emitter *e, case_kind kind, const shape_case *c)
{
    memo *m = MEMO(e->b, (uintptr_t)c, kind, e->quote);
    if (!m->known)
        *m = (memo){.number = kind == ARRAYS ? emit_array(e, c) : emit_object(e, c), .known = true};
    return m->number;
}

static uint32_t case_rule(emitter *e, case_kind kind, const shape_case *c)
{
    attempt begun = algebra_attempt(e->a);
    uint32_t id =
        kind == STRINGS ? emit_string(e, c->text.sure, c->min, c->max) : container_rule(e, kind, c);
    emit_settle_count(e, begun, c);
    return id;
}

void emit_shape(emitter *e, shape s, rule r)
{
    static const char *const constants[] = {"null", "true", "false"};
    grammar_builder *b = e->b;
    for (size_t i = 0; i < COUNT_OF(constants); i++)
        if (s.constants >> i & 1)
            part_lay(b, &b->graph, grammar_literal(b, span_of(constants[i])), r.start, r.end);
    if (s.numbers.sure != &dfa_none)
        builder_call(b, r.start, dfa_rule(b, numbers_spellings(b, s.numbers)), r.end);
    uint32_t quoted = s.cases[STRINGS].n ? emit_after_quote(e, r.start) : 0;
    for (size_t i = 0; i < s.cases[STRINGS].n; i++)
        builder_call(b, quoted, case_rule(e, STRINGS, s.cases[STRINGS].at[i]), r.end);
    for (case_kind k = ARRAYS; k <= OBJECTS; k++)
        for (size_t i = 0; i < s.cases[k].n && !builder_failed(b); i++)
            builder_call(b, r.start, case_rule(e, k, s.cases[k].at[i]), r.end);
}
