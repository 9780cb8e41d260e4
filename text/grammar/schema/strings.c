#include "text/grammar/schema/strings.h"

#include "base/json_write.h"
#include "text/grammar/parts.h"
#include "text/grammar/regex.h"

#define HEX "[0-9a-fA-F]"
/* After the backslash. A surrogate comes only in a pair, which is one character. */
#define ANY_ESCAPE                                                                                 \
    "[\"\\\\/bfnrt]|u(?![dD][89a-fA-F])" HEX "{4}|"                                                \
    "u[dD][89abAB]" HEX "{2}\\\\u[dD][c-fC-F]" HEX "{2}"

uint32_t space_rule(grammar_builder *b)
{
    return dfa_rule(b, regex_constant(b, "| |\n( {0,40}|\t{0,10})"));
}

static bool needs_escape(uint32_t c)
{
    return c < ' ' || c == '"' || c == '\\';
}

/* The escapes, as JSON writers spell them, of the characters in `set` that need one. */
static const dfa *escapes_of(grammar_builder *b, uint32_t set)
{
    if (set == builder_range(b, 0, LAST_CHAR))
        return regex_constant(b, ANY_ESCAPE);
    ascii_bits members = b->form.sets.at[set].ascii;
    members &= UINT32_MAX | (ascii_bits)1 << '"' | (ascii_bits)1 << '\\';
    if (!members)
        return &dfa_none;
    memo *m = MEMO(b, (uint64_t)members, (uint64_t)(members >> 64));
    if (m->pointer)
        return m->pointer;
    span_list spellings = {0};
    for (int c = 0; c <= '\\'; c++) {
        if (!(members >> c & 1))
            continue;
        buf quoted = {0};
        json_quote(&quoted, (span){&(char){(char)c}, 1});
        list_push(b, &spellings,
                  (span){builder_copy(b, quoted.at + 2, quoted.n - 3), quoted.n - 3});
        buf_free(&quoted);
    }
    return m->pointer = dfa_minimal(b, dfa_of_texts(b, &spellings));
}

static uint32_t unescaped(grammar_builder *b, uint32_t set)
{
    form_set all = b->form.sets.at[set];
    if (all.n == 1 && b->form.ranges.at[all.first].low > '\\')
        return set;
    memo *m = MEMO(b, set);
    if (m->known)
        return m->number;
    range_list others = {0};
    vec_append(&others, b->form.ranges.at + all.first, all.n);
    ranges_invert(&others);
    for (uint32_t c = 0; c <= '\\'; c++)
        if (needs_escape(c))
            ranges_add(&others, c, c);
    ranges_invert(&others);
    *m = (memo){.number = builder_set(b, &others), .known = true};
    return m->number;
}

static void lay_character(grammar_builder *b, uint32_t from, uint32_t set, bool counted,
                          uint32_t to)
{
    graph_add(b, &b->graph, from, (form_edge){to, unescaped(b, set), EDGE_CHAR, counted});
    const dfa *escapes = escapes_of(b, set);
    if (escapes == &dfa_none)
        return;
    memo *escaping = MEMO(b, (uintptr_t)escapes, to);
    if (!escaping->known) {
        *escaping = (memo){.number = builder_state(b), .known = true};
        builder_call(b, escaping->number, dfa_rule(b, escapes), to);
    }
    graph_add(b, &b->graph, from,
              (form_edge){escaping->number, builder_range(b, '\\', '\\'), EDGE_CHAR, counted});
}

/* The least length is kept in the states, so that the rule's limit alone shows dead ends. The text
 * is JSON's if it has neither a `close` nor a reserved `quote`. */
static uint32_t text_rule(grammar_builder *b, const dfa *text, uint32_t min, uint32_t max,
                          const char *close, uint32_t quote)
{
    memo *m = MEMO(b, (uintptr_t)text, min, max, close ? (uintptr_t)close : quote);
    if (m->known)
        return m->number;
    rule r = builder_rule(b, max);
    intern_table seen = {0}; /* pairs of a state of `text` and the length so far, up to `min` */
    word_list states = {0};
    uint32_t closing = r.end; /* past the first character of what ends the text */
    bool counted = max != GRAMMAR_UNBOUNDED;
    if (close) {
        closing = builder_state(b);
        part_lay(b, &b->graph, grammar_literal(b, span_of(close + 1)), closing, r.end);
    }
    INTERN(&seen, 0, 0);
    vec_push(&states, r.start);
    for (uint32_t n = 0; n < states.n && !builder_failed(b); n++) {
        uint32_t state = intern_get(&seen, n).at[0], length = intern_get(&seen, n).at[1];
        bool may_end = text->states[state].accepts && length == min;
        if (may_end && quote)
            part_lay(b, &b->graph, grammar_reserved(b, quote), states.at[n], closing);
        else if (may_end)
            builder_char(b, states.at[n], close ? (uint32_t)*close : '"', closing);
        for (uint32_t i = 0; i < text->states[state].n && !builder_failed(b); i++) {
            range_list ranges = {0};
            if (!dfa_gather(b, text, state, i, &ranges))
                continue;
            uint32_t target = text->arcs[text->states[state].first + i].target;
            uint32_t next = INTERN(&seen, target, MIN(length + 1, min));
            if (next == states.n)
                vec_push(&states, builder_state(b));
            form_edge raw = {states.at[next], builder_set(b, &ranges), EDGE_CHAR, counted};
            if (close || quote)
                graph_add(b, &b->graph, states.at[n], raw);
            else
                lay_character(b, states.at[n], raw.label, counted, raw.target);
        }
    }
    intern_free(&seen);
    vec_free(&states);
    *m = (memo){.number = r.id, .known = true};
    return r.id;
}

uint32_t string_rule(grammar_builder *b, const dfa *text, uint32_t min, uint32_t max)
{
    return text_rule(b, text, min, max, NULL, 0);
}

uint32_t raw_string_rule(grammar_builder *b, const dfa *text, uint32_t min, uint32_t max,
                         const char *close)
{
    return text_rule(b, text, min, max, close, 0);
}

uint32_t terse_string_rule(grammar_builder *b, const dfa *text, uint32_t min, uint32_t max,
                           uint32_t quote)
{
    return text_rule(b, text, min, max, NULL, quote);
}

void string_lay(grammar_builder *b, span text, uint32_t from, uint32_t to)
{
    buf quoted = {0};
    json_quote(&quoted, text);
    part_lay(b, &b->graph, grammar_literal(b, (span){quoted.at + 1, quoted.n - 1}), from, to);
    buf_free(&quoted);
}

uint32_t literal_rule(grammar_builder *b, const char *text)
{
    memo *m = MEMO(b, (uintptr_t)text);
    if (!m->known) {
        rule r = builder_rule(b, FORM_UNLIMITED);
        part_lay(b, &b->graph, grammar_literal(b, span_of(text)), r.start, r.end);
        *m = (memo){.number = r.id, .known = true};
    }
    return m->number;
}
