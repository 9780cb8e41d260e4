/* What the rules of arrays, objects and whole schemas are laid out with. */
#include "text/grammar/parts.h"
#include "text/grammar/schema/emit.h"
#include "text/grammar/schema/strings.h"

uint32_t state_map_get(state_map *map, word_span key)
{
    uint32_t i = intern(&map->keys, key.at, key.n);
    if (i == map->states.n)
        vec_push(&map->states, builder_state(map->b));
    return map->states.at[i];
}

uint32_t state_map_read(const state_map *map, uint32_t i, uint32_t *key)
{
    word_span words = intern_get(&map->keys, i);
    memcpy(key, words.at, words.n * sizeof *key);
    return map->states.at[i];
}

void state_map_free(state_map *map)
{
    intern_free(&map->keys);
    vec_free(&map->states);
}

uint32_t emit_after_char(grammar_builder *b, uint32_t from, char c)
{
    uint32_t to = builder_state(b);
    builder_char(b, from, (uint32_t)c, to);
    return to;
}

uint32_t emit_after_space(grammar_builder *b, uint32_t from)
{
    uint32_t to = builder_state(b);
    builder_call(b, from, space_rule(b), to);
    return to;
}

uint32_t emit_after_gap(emitter *e, uint32_t from)
{
    return e->quote ? from : emit_after_space(e->b, from);
}

uint32_t emit_after_quote(emitter *e, uint32_t from)
{
    if (!e->quote)
        return emit_after_char(e->b, from, '"');
    uint32_t to = builder_state(e->b);
    part_lay(e->b, &e->b->graph, grammar_reserved(e->b, e->quote), from, to);
    return to;
}

uint32_t emit_string(emitter *e, const dfa *text, uint32_t min, uint32_t max)
{
    return e->quote ? terse_string_rule(e->b, text, min, max, e->quote)
                    : string_rule(e->b, text, min, max);
}

void emit_lay_string(emitter *e, span text, uint32_t from, uint32_t to)
{
    grammar_builder *b = e->b;
    if (!e->quote) {
        string_lay(b, text, from, to);
        return;
    }
    grammar_part raw = grammar_literal(b, text);
    part_lay(b, &b->graph, GRAMMAR_SEQUENCE(b, raw, grammar_reserved(b, e->quote)), from, to);
}

uint32_t emit_value(emitter *e, term t)
{
    while (e->rules.n <= t)
        list_push(e->b, &e->rules, 0);
    if (!e->rules.at[t]) {
        e->rules.at[t] = builder_rule(e->b, FORM_UNLIMITED).id + 1;
        list_push(e->b, &e->todo, t);
    }
    return e->rules.at[t] - 1;
}

void emit_settle_count(emitter *e, attempt begun, const shape_case *c)
{
    enum { LARGE_COUNT = 64 };
    if (c->min >= LARGE_COUNT && c->counted.schema)
        algebra_settle(e->a, begun, c->counted);
}
