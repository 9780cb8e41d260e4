/* An array's rule has a state after each item. It remembers the number of items, as far as that
 * matters, and what has been counted. The greatest number is the rule's limit. */
#include "base/unicode/characters.h"
#include "text/grammar/schema/emit.h"

enum { MOST_UNIQUE_CHOICES = 12 };

typedef struct {
    uint32_t items;
    uint32_t used; /* of the choices for unique items */
    uint32_t counts[SCHEMA_MAX_TALLIES];
} progress;

enum { PROGRESS_WORDS = sizeof(progress) / sizeof(uint32_t) };

typedef struct {
    emitter *e;
    const shape_case *c;
    uint32_t horizon;  /* from this many items on, their number changes nothing */
    word_list choices; /* if items must differ, a rule for each value */
    state_map map;
} array_layout;

/* Unique items: only a short list of strings, whose subsets can be states. */

static void add_choice(array_layout *l, span text)
{
    rule r = builder_rule(l->e->b, FORM_UNLIMITED);
    emit_lay_string(l->e, text, emit_after_quote(l->e, r.start), r.end);
    list_push(l->e->b, &l->choices, r.id);
}

/* Adds the texts from `state` on. False if there are too many, or they do not end. */
static bool list_choices(array_layout *l, const dfa *d, uint32_t state, buf *text)
{
    enum { LONGEST = 256 };
    if (d->states[state].accepts)
        add_choice(l, buf_span(text));
    bool fits = l->choices.n <= MOST_UNIQUE_CHOICES && text->n <= LONGEST;
    size_t length = text->n;
    for (uint32_t i = 0; i < d->states[state].n && fits; i++) {
        dfa_arc arc = d->arcs[d->states[state].first + i];
        fits = arc.high < FIRST_SURROGATE || arc.low > LAST_SURROGATE;
        for (uint32_t c = arc.low; c <= arc.high && fits; c++) {
            character_add(text, (int32_t)c);
            fits = list_choices(l, d, arc.target, text);
            buf_truncate(text, length);
        }
    }
    return fits;
}

static void find_choices(array_layout *l)
{
    grammar_builder *b = l->e->b;
    shape items = term_shape(l->e->a, l->c->rest);
    attempt begun = algebra_attempt(l->e->a);
    case_list strings = items.cases[STRINGS];
    items.cases[STRINGS].n = 0;
    bool fits = strings.n == 1 && shape_is_empty(&items) && !l->c->prefix.n && !l->c->tallies.n;
    if (fits) {
        const shape_case *s = strings.at[0];
        buf text = {0};
        fits =
            list_choices(l, dfa_and(b, s->text.sure, dfa_of_lengths(b, s->min, s->max)), 0, &text);
        buf_free(&text);
    }
    if (!fits || l->choices.n == 0)
        builder_fail(b, "it can be enforced only where the items come from at most %d strings",
                     MOST_UNIQUE_CHOICES);
    if (!algebra_settle(l->e->a, begun, l->c->unique))
        l->choices.n = 0;
}

static void add_item(array_layout *l, uint32_t from, uint32_t item_rule, progress after)
{
    uint32_t key[PROGRESS_WORDS];
    after.items = MIN(after.items + 1, l->horizon);
    memcpy(key, &after, sizeof after);
    uint32_t to = state_map_get(&l->map, (word_span){key, PROGRESS_WORDS});
    graph_add(l->e->b, &l->e->b->graph, from,
              (form_edge){to, item_rule, EDGE_CALL, l->c->max != GRAMMAR_UNBOUNDED});
}

/* Adds the items that are counted, or not, by each tally from `t` on. */
static void add_tallied_items(array_layout *l, uint32_t from, term value, progress p, size_t t)
{
    algebra *a = l->e->a;
    if (value == TERM_NONE)
        return;
    if (t == l->c->tallies.n) {
        add_item(l, from, emit_value(l->e, value), p);
        return;
    }
    tally which = l->c->tallies.at[t];
    bool bounded = which.max != GRAMMAR_UNBOUNDED;
    bool matters = p.items >= which.from && (bounded || p.counts[t] < which.min);
    /* With no upper bound, it does no harm to leave a match uncounted. */
    term uncounted = matters && bounded ? term_and(a, value, term_not(a, which.value)) : value;
    add_tallied_items(l, from, uncounted, p, t + 1);
    if (matters && p.counts[t]++ < which.max)
        add_tallied_items(l, from, term_and(a, value, which.value), p, t + 1);
}

/* Adds what may follow `p`: the closing bracket after `close`, and an item after `next`. */
static void add_continuations(array_layout *l, progress p, uint32_t close, uint32_t next, rule r)
{
    bool complete = p.items >= l->c->min;
    for (size_t t = 0; t < l->c->tallies.n; t++)
        complete &= p.counts[t] >= l->c->tallies.at[t].min;
    if (complete)
        builder_char(l->e->b, close, ']', r.end);
    if (l->choices.n == 0)
        add_tallied_items(l, next, case_item(l->c, p.items), p, 0);
    for (uint32_t i = 0; i < l->choices.n; i++)
        if (!(p.used >> i & 1))
            add_item(l, next, l->choices.at[i], (progress){p.items, p.used | 1u << i, {0}});
}

uint32_t emit_array(emitter *e, const shape_case *c)
{
    grammar_builder *b = e->b;
    array_layout l = {e, c, MAX(c->min, (uint32_t)c->prefix.n), .map.b = b};
    rule r = builder_rule(b, c->max);
    if (c->tallies.n > SCHEMA_MAX_TALLIES)
        builder_fail(b, "one array has more than the limit of %d \"contains\" or negated \"items\"",
                     SCHEMA_MAX_TALLIES);
    else if (c->unique.schema && c->max > 1)
        find_choices(&l);
    if (builder_failed(b))
        return r.id;
    for (size_t t = 0; t < c->tallies.n; t++)
        l.horizon = MAX(l.horizon, c->tallies.at[t].from);

    uint32_t opened = emit_after_gap(e, emit_after_char(b, r.start, '['));
    add_continuations(&l, (progress){0}, opened, opened, r);
    for (uint32_t i = 0; i < l.map.states.n && !builder_failed(b); i++) {
        uint32_t key[PROGRESS_WORDS], state = state_map_read(&l.map, i, key);
        progress p;
        memcpy(&p, key, sizeof p);
        uint32_t close = emit_after_gap(e, state);
        add_continuations(&l, p, close, emit_after_gap(e, emit_after_char(b, state, ',')), r);
    }
    state_map_free(&l.map);
    return r.id;
}
