#include "text/grammar/dfa.h"

#include "base/unicode/characters.h"

enum { MINIMISING_WORK = 400 * 1000 };

static const dfa_arc any_char = {0, LAST_CHAR, 0};
const dfa dfa_none = {&(const dfa_state){0}, &any_char, 1};
const dfa dfa_all = {&(const dfa_state){.n = 1, .accepts = true}, &any_char, 1};
const dfa dfa_blank = {&(const dfa_state){.accepts = true}, &any_char, 1};

uint32_t dfa_next(const dfa *d, uint32_t state, uint32_t c, uint32_t *last)
{
    if (state == DFA_DEAD)
        return DFA_DEAD;
    const dfa_arc *arc = d->arcs + d->states[state].first, *end = arc + d->states[state].n;
    for (const dfa_arc *above = end; arc < above;) {
        const dfa_arc *middle = arc + (above - arc) / 2;
        if (middle->high < c)
            arc = middle + 1;
        else
            above = middle;
    }
    if (arc == end)
        return DFA_DEAD;
    *last = MIN(*last, arc->low > c ? arc->low - 1 : arc->high);
    return arc->low > c ? DFA_DEAD : arc->target;
}

static bool accepts_at(const dfa *d, uint32_t state)
{
    return state != DFA_DEAD && d->states[state].accepts;
}

bool dfa_matches(const dfa *d, span text)
{
    uint32_t state = 0, last = 0;
    for (size_t at = 0; at < text.n && state != DFA_DEAD;)
        state = dfa_next(d, state, (uint32_t)character_next(text, &at), &last);
    return accepts_at(d, state);
}

/* Exploration. */

struct dfa_explorer {
    grammar_builder *b;
    intern_table keys;
    VEC(dfa_state) states;
    VEC(dfa_arc) arcs;
};

/* Adds to the last state. */
static void append_arc(dfa_explorer *explorer, dfa_arc arc)
{
    dfa_state *s = &explorer->states.at[explorer->states.n - 1];
    dfa_arc *last = s->n ? &explorer->arcs.at[explorer->arcs.n - 1] : NULL;
    if (last && last->target == arc.target && last->high + 1 == arc.low) {
        last->high = arc.high;
        return;
    }
    vec_push(&explorer->arcs, arc);
    s->n++;
}

void dfa_add_arc(dfa_explorer *explorer, uint32_t low, uint32_t high, word_span target)
{
    if (builder_spend(explorer->b, 4 + target.n))
        append_arc(explorer, (dfa_arc){low, high, intern(&explorer->keys, target.at, target.n)});
}

/* Moves state s to numbers[s], dropping it if that is DFA_DEAD or was given before. Numbers must
 * rise by one from 0. */
static const dfa *renumbered(grammar_builder *b, const dfa *d, const uint32_t *numbers)
{
    if (numbers[0] == DFA_DEAD)
        return &dfa_none;
    dfa_explorer kept = {0};
    for (uint32_t s = 0; s < d->n; s++) {
        if (numbers[s] != kept.states.n)
            continue;
        vec_push(&kept.states, (dfa_state){(uint32_t)kept.arcs.n, 0, d->states[s].accepts});
        for (uint32_t i = 0; i < d->states[s].n; i++) {
            dfa_arc arc = d->arcs[d->states[s].first + i];
            if (numbers[arc.target] != DFA_DEAD)
                append_arc(&kept, (dfa_arc){arc.low, arc.high, numbers[arc.target]});
        }
    }
    dfa result = {builder_copy(b, kept.states.at, kept.states.n * sizeof(dfa_state)),
                  builder_copy(b, kept.arcs.at, kept.arcs.n * sizeof(dfa_arc)),
                  (uint32_t)kept.states.n};
    vec_free(&kept.states);
    vec_free(&kept.arcs);
    if (result.n == 1 && result.states->n == 1 && !memcmp(result.arcs, &any_char, sizeof any_char))
        return &dfa_all;
    return builder_copy(b, &result, sizeof result);
}

/* Numbers the states from which some text is accepted; the others get DFA_DEAD. */
static uint32_t *number_live_states(const dfa *d, size_t n_arcs)
{
    struct {
        uint32_t source, next;
    } *links = mem_new(n_arcs + 1, sizeof *links);
    uint32_t *arrivals = mem_new(d->n, sizeof *arrivals), *live = mem_new(d->n, sizeof *live);
    word_list todo = {0};
    for (uint32_t s = 0; s < d->n; s++) {
        for (uint32_t i = d->states[s].first; i < d->states[s].first + d->states[s].n; i++) {
            links[i + 1].source = s;
            links[i + 1].next = arrivals[d->arcs[i].target];
            arrivals[d->arcs[i].target] = i + 1;
        }
        if (d->states[s].accepts)
            vec_push(&todo, s);
    }
    while (todo.n) {
        uint32_t s = todo.at[--todo.n];
        for (uint32_t link = live[s] ? 0 : arrivals[s]; link; link = links[link].next)
            vec_push(&todo, links[link].source);
        live[s] = 1;
    }
    for (uint32_t s = 0, n = 0; s < d->n; s++)
        live[s] = live[s] ? n++ : DFA_DEAD;
    free(links);
    free(arrivals);
    vec_free(&todo);
    return live;
}

const dfa *dfa_explore(grammar_builder *b, word_span start, dfa_visitor *visit, void *context)
{
    dfa_explorer explorer = {.b = b};
    word_list key = {0};
    intern(&explorer.keys, start.at, start.n);
    for (uint32_t s = 0; s < intern_count(&explorer.keys) && builder_spend(b, 8); s++) {
        if (s == GRAMMAR_MAX_DFA_STATES)
            builder_fail(b, "its automaton needs more than the limit of %d states",
                         GRAMMAR_MAX_DFA_STATES);
        key.n = 0;
        vec_append(&key, intern_get(&explorer.keys, s).at, intern_get(&explorer.keys, s).n);
        vec_push(&explorer.states, (dfa_state){.first = (uint32_t)explorer.arcs.n});
        bool accepts = visit(context, &explorer, (word_span){key.at, key.n});
        explorer.states.at[s].accepts = accepts;
    }
    const dfa *result = &dfa_none;
    if (!builder_failed(b)) {
        dfa whole = {explorer.states.at, explorer.arcs.at, (uint32_t)explorer.states.n};
        uint32_t *numbers = number_live_states(&whole, explorer.arcs.n);
        result = renumbered(b, &whole, numbers);
        free(numbers);
    }
    intern_free(&explorer.keys);
    vec_free(&explorer.states);
    vec_free(&explorer.arcs);
    vec_free(&key);
    return result;
}

/* What tells a state from others, given the classes so far. */
static void describe_state(const dfa *d, uint32_t s, const uint32_t *classes, word_list *out)
{
    out->n = 0;
    vec_push(out, d->states[s].accepts);
    for (uint32_t i = 0; i < d->states[s].n; i++) {
        dfa_arc arc = d->arcs[d->states[s].first + i];
        const uint32_t words[] = {arc.low, arc.high, classes[arc.target]};
        if (i && out->at[out->n - 1] == words[2] && out->at[out->n - 2] + 1 == arc.low)
            out->at[out->n - 2] = arc.high;
        else
            vec_append(out, words, COUNT_OF(words));
    }
}

/* Moore's refinement. */
const dfa *dfa_minimal(grammar_builder *b, const dfa *d)
{
    uint32_t *classes = mem_new(2 * (size_t)d->n, sizeof *classes), *finer = classes + d->n;
    intern_table seen = {0};
    word_list description = {0};
    size_t work = 0, before = 0, count = 1;
    while (count > before && count < d->n && work < MINIMISING_WORK) {
        intern_clear(&seen);
        for (uint32_t s = 0; s < d->n; s++) {
            describe_state(d, s, classes, &description);
            finer[s] = intern(&seen, description.at, description.n);
            work += 2 + d->states[s].n;
        }
        memcpy(classes, finer, d->n * sizeof *classes);
        before = count;
        count = intern_count(&seen);
    }
    builder_spend(b, work);
    const dfa *result = count == before ? renumbered(b, d, classes) : d;
    free(classes);
    intern_free(&seen);
    vec_free(&description);
    return result;
}

/* Products. */

typedef enum { BOTH, EITHER, FIRST_ONLY } combination;

typedef struct {
    const dfa *x, *y;
    combination how;
} product;

static bool visit_pair(void *context, dfa_explorer *explorer, word_span key)
{
    const product *p = context;
    for (uint32_t c = 0, last; c <= LAST_CHAR; c = last + 1) {
        last = LAST_CHAR;
        uint32_t x = dfa_next(p->x, key.at[0], c, &last), y = dfa_next(p->y, key.at[1], c, &last);
        bool in_x = x != DFA_DEAD, in_y = y != DFA_DEAD;
        if (p->how == EITHER ? in_x || in_y : in_x && (in_y || p->how == FIRST_ONLY))
            dfa_add_arc(explorer, c, last, WORDS(x, y));
        else
            builder_spend(explorer->b, 1);
    }
    bool in_x = accepts_at(p->x, key.at[0]), in_y = accepts_at(p->y, key.at[1]);
    return p->how == EITHER ? in_x || in_y : in_x && in_y == (p->how == BOTH);
}

static const dfa *combine(grammar_builder *b, product p)
{
    memo *m = MEMO(b, (uintptr_t)p.x, (uintptr_t)p.y, p.how);
    if (!m->pointer)
        m->pointer = dfa_explore(b, WORDS(0, 0), visit_pair, &p);
    return m->pointer;
}

const dfa *dfa_and(grammar_builder *b, const dfa *x, const dfa *y)
{
    if (x == y || x == &dfa_none || y == &dfa_all)
        return x;
    return y == &dfa_none || x == &dfa_all ? y : combine(b, (product){x, y, BOTH});
}

const dfa *dfa_or(grammar_builder *b, const dfa *x, const dfa *y)
{
    if (x == y || x == &dfa_all || y == &dfa_none)
        return x;
    return y == &dfa_all || x == &dfa_none ? y : combine(b, (product){x, y, EITHER});
}

const dfa *dfa_minus(grammar_builder *b, const dfa *x, const dfa *y)
{
    if (x == y || x == &dfa_none || y == &dfa_all)
        return &dfa_none;
    return y == &dfa_none ? x : combine(b, (product){x, y, FIRST_ONLY});
}

/* Particular languages. */

static int compare_texts(const void *left, const void *right)
{
    return span_compare(*(const span *)left, *(const span *)right);
}

/* The key is a run of the sorted texts, and the length of the prefix that they share. */
static bool visit_texts(void *context, dfa_explorer *explorer, word_span key)
{
    const span *texts = context;
    uint32_t first = key.at[0], end = key.at[1], shared = key.at[2];
    builder_spend(explorer->b, end - first);
    while (first < end && texts[first].n == shared)
        first++;
    bool accepts = first > key.at[0];
    for (uint32_t next = first; first < end; first = next) {
        size_t after = shared;
        int32_t c = character_next(texts[first], &after);
        while (next < end && character_next(texts[next], &(size_t){shared}) == c)
            next++;
        dfa_add_arc(explorer, (uint32_t)c, (uint32_t)c, WORDS(first, next, (uint32_t)after));
    }
    return accepts;
}

const dfa *dfa_of_texts(grammar_builder *b, span_list *texts)
{
    if (texts->n == 0)
        return &dfa_none;
    qsort(texts->at, texts->n, sizeof *texts->at, compare_texts);
    return dfa_explore(b, WORDS(0, (uint32_t)texts->n, 0), visit_texts, texts->at);
}

/* The key is the characters still needed, and those still allowed. */
static bool visit_lengths(void *context, dfa_explorer *explorer, word_span key)
{
    (void)context;
    uint32_t min = key.at[0], max = key.at[1];
    if (max > 0)
        dfa_add_arc(explorer, 0, LAST_CHAR,
                    WORDS(min - (min > 0), max - (max != GRAMMAR_UNBOUNDED)));
    return min == 0;
}

const dfa *dfa_of_lengths(grammar_builder *b, uint32_t min, uint32_t max)
{
    return dfa_explore(b, WORDS(min, max), visit_lengths, NULL);
}

/* As rules. */

bool dfa_gather(grammar_builder *b, const dfa *d, uint32_t state, uint32_t i, range_list *ranges)
{
    const dfa_arc *arcs = d->arcs + d->states[state].first;
    for (uint32_t earlier = i; earlier-- > 0;)
        if (arcs[earlier].target == arcs[i].target)
            return false;
    if (!builder_spend(b, d->states[state].n / 8))
        return false;
    for (uint32_t later = i; later < d->states[state].n; later++)
        if (arcs[later].target == arcs[i].target)
            ranges_add(ranges, arcs[later].low, arcs[later].high);
    return true;
}

uint32_t dfa_rule(grammar_builder *b, const dfa *d)
{
    memo *m = MEMO(b, (uintptr_t)d);
    if (m->known)
        return m->number;
    rule r = builder_rule(b, FORM_UNLIMITED);
    uint32_t first = b->graph.n_states;
    b->graph.n_states += d->n;
    builder_skip(b, r.start, first);
    for (uint32_t s = 0; s < d->n; s++) {
        if (d->states[s].accepts)
            builder_skip(b, first + s, r.end);
        for (uint32_t i = 0; i < d->states[s].n && !builder_failed(b); i++) {
            range_list ranges = {0};
            uint32_t to = first + d->arcs[d->states[s].first + i].target;
            if (dfa_gather(b, d, s, i, &ranges))
                graph_add(b, &b->graph, first + s,
                          (form_edge){to, builder_set(b, &ranges), EDGE_CHAR, false});
        }
    }
    *m = (memo){.number = r.id, .known = true};
    return r.id;
}
