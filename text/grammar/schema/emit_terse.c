/* An object in terse notation (text/grammar/compile.h). The context of its style is the emitter. */
#include "text/grammar/parts.h"
#include "text/grammar/regex.h"
#include "text/grammar/schema/emit.h"
#include "text/grammar/schema/strings.h"

/* A key that the model makes up is bare only if it cannot be a slip in the notation. */
#define BARE_KEYS "[^\\x00- :,\"{}\\[\\]][^\\x00-\\x1f:,{}\\[\\]]*"

static uint32_t before_key(void *context, bool is_first)
{
    return literal_rule(((emitter *)context)->b, is_first ? "" : ",");
}

static uint32_t closing(void *context)
{
    return literal_rule(((emitter *)context)->b, "}");
}

static uint32_t member_rule(void *context, span name, const dfa *keys, term value)
{
    emitter *e = context;
    grammar_builder *b = e->b;
    uint32_t value_rule = emit_value(e, value);
    memo *m = MEMO(b, (uintptr_t)name.at, (uintptr_t)keys, value_rule);
    if (m->known)
        return m->number;
    rule r = builder_rule(b, FORM_UNLIMITED);
    uint32_t after_key = builder_state(b);
    if (keys) {
        const dfa *bare = dfa_and(b, keys, regex_constant(b, BARE_KEYS));
        builder_call(b, r.start, dfa_rule(b, bare), after_key);
        builder_call(b, emit_after_quote(e, r.start), emit_string(e, keys, 0, GRAMMAR_UNBOUNDED),
                     after_key);
    } else if (name.n && *name.at != '}' && !memchr(name.at, ':', name.n)) {
        part_lay(b, &b->graph, grammar_literal(b, name), r.start, after_key);
    } else {
        emit_lay_string(e, name, emit_after_quote(e, r.start), after_key);
    }
    builder_call(b, emit_after_char(b, after_key, ':'), value_rule, r.end);
    *m = (memo){.number = r.id, .known = true};
    return r.id;
}

static int folded(char c)
{
    return c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : (uint8_t)c;
}

/* As Jinja's dictsort, which is how the model is shown its tools and its earlier calls. */
static int by_name(const void *left, const void *right)
{
    span x = ((const member *)left)->name, y = ((const member *)right)->name;
    for (size_t i = 0; i < MIN(x.n, y.n); i++)
        if (folded(x.at[i]) != folded(y.at[i]))
            return folded(x.at[i]) - folded(y.at[i]);
    return x.n != y.n ? (x.n < y.n ? -1 : 1) : memcmp(x.at, y.at, x.n);
}

uint32_t emit_terse_object(emitter *e, const shape_case *c)
{
    shape_case sorted = *c;
    if (c->members.n > 1 && builder_spend(e->b, 16 * c->members.n)) {
        sorted.members.at = builder_copy(e->b, c->members.at, c->members.n * sizeof(member));
        qsort(sorted.members.at, sorted.members.n, sizeof(member), by_name);
    }
    object_style terse = {'{', before_key, member_rule, closing, e};
    return emit_object_as(e, &sorted, object_regions(e, &sorted), &terse);
}
