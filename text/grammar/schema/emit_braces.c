/* An object between braces, as JSON or in terse notation (text/grammar/compile.h). The context of
 * its style is the emitter. */
#include "text/grammar/parts.h"
#include "text/grammar/regex.h"
#include "text/grammar/schema/emit.h"
#include "text/grammar/schema/strings.h"

/* A key that the model makes up is bare only if it cannot be a slip in the notation. */
#define BARE_KEYS "[^\\x00- :,\"{}\\[\\]][^\\x00-\\x1f:,{}\\[\\]]*"

/* Whitespace, and then `c`. */
static uint32_t spaced_rule(grammar_builder *b, bool after_comma, char c)
{
    memo *m = MEMO(b, after_comma, (uintptr_t)c);
    if (!m->known) {
        rule r = builder_rule(b, FORM_UNLIMITED);
        uint32_t from = after_comma ? emit_after_char(b, r.start, ',') : r.start;
        builder_char(b, emit_after_space(b, from), (uint32_t)c, r.end);
        *m = (memo){.number = r.id, .known = true};
    }
    return m->number;
}

/* In JSON, this takes the key's opening quote too. */
static uint32_t before_key(void *context, bool is_first)
{
    const emitter *e = context;
    return e->quote ? literal_rule(e->b, is_first ? "" : ",") : spaced_rule(e->b, !is_first, '"');
}

static uint32_t closing(void *context)
{
    const emitter *e = context;
    return e->quote ? literal_rule(e->b, "}") : spaced_rule(e->b, false, '}');
}

/* What follows a key's opening quote. The key is `name`, unless there are `keys`. */
static void lay_quoted_key(emitter *e, span name, const dfa *keys, uint32_t from, uint32_t to)
{
    if (keys)
        builder_call(e->b, from, emit_string(e, keys, 0, GRAMMAR_UNBOUNDED), to);
    else
        emit_lay_string(e, name, from, to);
}

static void lay_terse_key(emitter *e, span name, const dfa *keys, uint32_t from, uint32_t to)
{
    grammar_builder *b = e->b;
    if (keys)
        builder_call(b, from, dfa_rule(b, dfa_and(b, keys, regex_constant(b, BARE_KEYS))), to);
    if (!keys && name.n && *name.at != '}' && !memchr(name.at, ':', name.n))
        part_lay(b, &b->graph, grammar_literal(b, name), from, to);
    else
        lay_quoted_key(e, name, keys, emit_after_quote(e, from), to);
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
    (e->quote ? lay_terse_key : lay_quoted_key)(e, name, keys, r.start, after_key);
    uint32_t colon = emit_after_char(b, after_key, ':');
    builder_call(b, colon, value_rule, r.end);
    if (!e->quote)
        builder_call(b, emit_after_char(b, colon, ' '), value_rule, r.end);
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

uint32_t emit_object(emitter *e, const shape_case *c)
{
    shape_case ordered = *c;
    if (e->quote && c->members.n > 1 && builder_spend(e->b, 16 * c->members.n)) {
        ordered.members.at = builder_copy(e->b, c->members.at, c->members.n * sizeof(member));
        qsort(ordered.members.at, ordered.members.n, sizeof(member), by_name);
    }
    object_style braces = {'{', before_key, member_rule, closing, e};
    return emit_object_as(e, &ordered, object_regions(e, &ordered), &braces);
}
